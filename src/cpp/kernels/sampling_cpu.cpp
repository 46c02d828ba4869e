#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <span>
#include <vector>

#include "base/rounding.h"
#include "kernels/cpu/sampling_routines.h"
#include "kernels/cpu/threads.h"
#include "kernels/sampling.h"
#include "kernels/sampling_bans.h"
#include "kernels/sampling_row.h"

namespace twinllm::kernels::cpu {
namespace {

using namespace sampling;

/// The `Logits` of sampling_row.h for one thread: a float32 copy of a row.
class ThreadLogits {
 public:
  void load(const TensorView& logits, int64_t row) {
    routines_ = with_instruction_set<InstructionSet::kAvx512>(
        []<InstructionSet kSet>() { return sampling_routines_for<kSet>(); });
    vocab_size_ = static_cast<int32_t>(logits.shape[1]);
    segments_.resize(ceil_div(vocab_size_, kSegmentTokens));
    logits_.resize(segments_.size() * kSegmentTokens);
    const std::byte* from =
        logits.as<std::byte>() + row * logits.strides[0] * size_of(logits.dtype);
    routines_.load_logits(logits_.data(), from, logits.dtype, vocab_size_);
    std::fill(logits_.begin() + vocab_size_, logits_.end(), kMasked);
  }

  void adjust(Adjustments adjustments) {
    for (int32_t token = adjustments.token(); token < vocab_size_; token = adjustments.token()) {
      logits_[token] = adjustments.apply(logits_[token]);
    }
  }

  void mask(Bans bans) {
    for (int32_t first = 0; first < vocab_size_; first += kGroupTokens) {
      auto banned = static_cast<uint16_t>(bans.take(first / kGroupTokens));
      if (banned == UINT16_MAX) {
        std::fill_n(&logits_[first], kGroupTokens, kMasked);
        continue;
      }
      for (; banned != 0; banned &= banned - 1U) {
        logits_[first + std::countr_zero(banned)] = kMasked;
      }
    }
  }

  void summarize(bool with_mass, float scale) {
    for (int32_t index = 0; index < num_segments(); ++index) {
      segments_[index].max = routines_.segment_max(start_of(index));
    }
    if (with_mass) {
      weigh_above(kMinusInfinity, scale);
    }
  }

  [[nodiscard]] int32_t vocab_size() const { return vocab_size_; }
  [[nodiscard]] int32_t num_segments() const { return static_cast<int32_t>(segments_.size()); }
  [[nodiscard]] const SegmentSummary& segment(int32_t index) const { return segments_[index]; }
  [[nodiscard]] float at(int32_t token) const { return logits_[token]; }

  static bool is_leader() { return true; }
  static uint64_t max(uint64_t value) { return value; }
  static uint64_t sum(uint64_t value) { return value; }

  template <typename Visit>
  static void for_each_index(int32_t count, const Visit& visit) {
    for (int32_t index = 0; index < count; ++index) {
      visit(index);
    }
  }

  template <typename Visit>
  void for_each_token(float floor, const Visit& visit) const {
    std::array<int32_t, kSegmentTokens> offsets{};
    for (int32_t index = 0; index < num_segments(); ++index) {
      if (segments_[index].max <= floor) {
        continue;
      }
      const float* logits = start_of(index);
      // Listed without a branch, which a floor in the middle of the logits would make a guess.
      int32_t count = 0;
      for (int32_t offset = 0; offset < kSegmentTokens; ++offset) {
        offsets[count] = offset;
        count += static_cast<int32_t>(logits[offset] > floor);
      }
      for (const int32_t offset : std::span(offsets).first(count)) {
        visit(logits[offset], index * kSegmentTokens + offset);
      }
    }
  }

  void weigh_above(float floor, float scale) {
    for (int32_t index = 0; index < num_segments(); ++index) {
      SegmentSummary& summary = segments_[index];
      if (summary.max > floor) {
        summary.mass = routines_.segment_mass(start_of(index), summary.max, scale, floor);
      }
    }
  }

  template <typename ForEach>
  float kth_largest(int32_t k, const ForEach& for_each) {
    candidates_.clear();
    float kth = kMinusInfinity;
    for_each([&](float value) {
      if (value > kth) {
        candidates_.push_back(value);
        if (std::ssize(candidates_) == 2 * int64_t{k}) {
          kth = keep_largest(k);
        }
      }
    });
    return keep_largest(k);
  }

 private:
  /// Drops all but the `k` largest candidates, and returns the least of those.
  float keep_largest(int32_t k) {
    std::ranges::nth_element(candidates_, candidates_.begin() + (k - 1), std::greater());
    candidates_.resize(k);
    return candidates_.back();
  }

  [[nodiscard]] const float* start_of(int64_t segment) const {
    return logits_.data() + segment * kSegmentTokens;
  }

  SamplingRoutines routines_{};
  int32_t vocab_size_ = 0;
  std::vector<float> logits_;
  std::vector<SegmentSummary> segments_;
  std::vector<float> candidates_;
};

void sample_row(const TensorView& all_logits, const SamplingPlan& plan, int64_t index) {
  thread_local ThreadLogits logits;
  const PlannedRow& row = plan.rows[index];
  if (row.task == RowTask::kNone) {
    return;
  }
  int32_t token = row.scored_token;
  if (row.task != RowTask::kScore) {
    logits.load(all_logits, index);
    const int32_t in_flight = token_in_flight(row, plan.last_tokens);
    logits.adjust(Adjustments(row, plan.lists, in_flight, 0));
    if (has_bans(row)) {
      logits.mask(Bans(row, plan.lists, in_flight, 0));
    }
    logits.summarize(row.task == RowTask::kDraw, row.scale);
    token = choose_token(logits, row);
  }
  publish(token, row, plan.last_tokens, plan.results);
  if (row.top_logprobs >= 0) {
    logits.load(all_logits, index);
    logits.summarize(true, kRawScale);
    report_logprobs(logits, token, row.top_logprobs, plan.results[row.result]);
  }
}

}  // namespace

void sample(const TensorView& logits, const SamplingPlan& plan) {
  for_each_row(plan.num_rows, plan.vocab_size, [&](int64_t row) { sample_row(logits, plan, row); });
}

}  // namespace twinllm::kernels::cpu
