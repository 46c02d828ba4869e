#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"
#include "kernels/experts_routing.h"
#include "kernels/linear.h"

namespace twinllm::kernels::cpu {
namespace {

TensorView weights_in(const TensorView& all, int slot) {
  return TensorView::contiguous(row_of(all, slot), all.dtype, all.device,
                                {all.shape[1], all.shape[2]});
}

/// One call. The rows of `results_` are sorted by slot.
class Mixture {
 public:
  explicit Mixture(const ExpertsArgs& args) : args_(args) {}

  void run() {
    for (int token = 0; token < routing_.tokens; ++token) {
      route(token);
    }
    const std::vector<int32_t> starts = gather();
    for (int slot = 0; slot < routing_.slots; ++slot) {
      if (starts[slot] < starts[slot + 1]) {
        run_expert(slot, starts[slot], starts[slot + 1] - starts[slot]);
      }
    }
    for_each_row(routing_.tokens, routing_.top_k * hidden_, [&](int64_t token) { combine(token); });
  }

 private:
  void route(int token) {
    const int first_pair = token * routing_.top_k;
    if (routing_.is_padding(token)) {
      std::fill_n(slots_ + first_pair, routing_.top_k, kNoSlot);
      return;
    }
    std::array<float, kMaxExperts> logits;
    std::array<uint64_t, kMaxExperts> keys;
    loops_.to_floats(logits.data(), row_of(args_.logits, token), routing_.experts);
    for (int expert = 0; expert < routing_.experts; ++expert) {
      keys[expert] = uint64_t{descending_key(logits[expert])} * kMaxExperts + expert;
    }
    std::partial_sort(keys.begin(), keys.begin() + routing_.top_k, keys.begin() + routing_.experts);
    const auto odds = [&](uint64_t key) {
      return std::exp(logits[key % kMaxExperts] - logits[keys[0] % kMaxExperts]);
    };
    float total = 0;
    for (const uint64_t key :
         std::span(keys).first(routing_.renormalize ? routing_.top_k : routing_.experts)) {
      total += odds(key);
    }
    for (int choice = 0; choice < routing_.top_k; ++choice) {
      const auto expert = static_cast<int>(keys[choice] % kMaxExperts);
      const int slot = slots_[first_pair + choice] = routing_.slot_of(token, expert);
      weights_[first_pair + choice] = odds(keys[choice]) / total;
      if (routing_.counts != nullptr && slot != kNoSlot) {
        ++routing_.counts[expert];
      }
    }
  }

  /// Puts each pair's input where its result will be. Returns the row that each slot starts at.
  std::vector<int32_t> gather() {
    std::vector<int32_t> starts(routing_.slots + 1);
    for (const int32_t slot : std::span(slots_, routing_.pairs())) {
      if (slot != kNoSlot) {
        ++starts[slot];
      }
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int pair = routing_.pairs() - 1; pair >= 0; --pair) {
      if (slots_[pair] != kNoSlot) {
        rows_[pair] = --starts[slots_[pair]];
      }
    }
    for_each_row(routing_.pairs(), hidden_, [&](int64_t pair) {
      if (slots_[pair] != kNoSlot) {
        std::copy_n(row_of(args_.x, pair / routing_.top_k), row_bytes_, result(rows_[pair]));
      }
    });
    return starts;
  }

  void run_expert(int slot, int64_t first, int64_t count) const {
    const TensorView& down = args_.down;
    const auto rows =
        TensorView::contiguous(result(first), down.dtype, down.device, {count, hidden_});
    const auto activated =
        TensorView::contiguous(activated_, down.dtype, down.device, {count, down.shape[2]});
    cpu::linear({.out = activated,
                 .x = rows,
                 .weight = weights_in(args_.gate_up, slot),
                 .norm_eps = args_.norm_eps,
                 .gated = true});
    cpu::linear({.out = rows, .x = activated, .weight = weights_in(down, slot)});
  }

  void combine(int64_t token) const {
    std::byte* out = row_of(args_.out, token);
    std::array<WeightedRow, kMaxTopK + 1> terms;
    int64_t count = 0;
    for (int64_t pair = token * routing_.top_k; pair < (token + 1) * routing_.top_k; ++pair) {
      if (slots_[pair] != kNoSlot) {
        terms[count++] = {result(rows_[pair]), weights_[pair]};
      }
    }
    if (args_.accumulate) {
      terms[count++] = {out, 1};
    }
    loops_.weighted_sum(out, terms.data(), count, hidden_);
  }

  [[nodiscard]] std::byte* result(int64_t row) const { return results_ + row * row_bytes_; }

  const ExpertsArgs& args_;
  const Routines& loops_ = routines(args_.x.dtype);
  Routing routing_{args_};
  int64_t hidden_ = args_.x.shape[1];
  int64_t row_bytes_ = hidden_ * size_of(args_.x.dtype);
  ExpertsLayout layout_{args_.down, routing_.tokens, routing_.top_k};
  std::byte* activated_ = workspace_part<std::byte>(args_.workspace, layout_.activated);
  std::byte* results_ = workspace_part<std::byte>(args_.workspace, layout_.results);
  int32_t* slots_ = workspace_part<int32_t>(args_.workspace, layout_.slots);
  float* weights_ = workspace_part<float>(args_.workspace, layout_.weights);
  int32_t* rows_ = workspace_part<int32_t>(args_.workspace, layout_.sorted);
};

}  // namespace

void experts(const ExpertsArgs& args) {
  Mixture(args).run();
}

}  // namespace twinllm::kernels::cpu
