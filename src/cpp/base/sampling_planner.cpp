#include "base/sampling_planner.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/rounding.h"

namespace twinllm {
namespace {

constexpr size_t kWordBytes = sizeof(int32_t);
constexpr int64_t kRowWords = sizeof(PlannedRow) / kWordBytes;
constexpr int64_t kBiasWords = sizeof(TokenBias) / kWordBytes;
constexpr int64_t kTokenGroupWords = sizeof(TokenGroup) / kWordBytes;

/// Returns the word after the last one written.
template <typename T>
int32_t* put(int32_t* out, std::span<const T> values) {
  if (!values.empty()) {
    std::memcpy(out, values.data(), values.size_bytes());
  }
  constexpr size_t kWords = sizeof(T) / kWordBytes;
  return out + values.size() * kWords;
}

}  // namespace

SamplingPlanner::SamplingPlanner(int64_t vocab_size, int32_t max_seq_len)
    : vocab_size_(static_cast<int32_t>(vocab_size)), max_seq_len_(max_seq_len) {
  require(vocab_size >= 1 && vocab_size <= kMaxVocabSize, "vocab_size must be from 1 to ",
          kMaxVocabSize, ", got ", vocab_size);
}

int64_t SamplingPlanner::max_words(int32_t num_rows, int32_t num_sequences) const {
  const int64_t history = std::min(max_seq_len_, vocab_size_ + max_seq_len_ / kMaxUses);
  const int64_t biases = std::min(vocab_size_, 2 * kMaxBiasedTokens);
  const int64_t bans = 2 * int64_t{ceil_div(vocab_size_, kGroupTokens)};
  return num_rows * kRowWords + std::min(num_rows, num_sequences) *
                                    (history + biases * kBiasWords + bans * kTokenGroupWords);
}

int64_t SamplingPlanner::num_words(std::span<const SamplingRow> rows, int32_t num_rows) {
  int64_t count = num_rows * kRowWords;
  std::unordered_set<const TokenGroup*> counted;
  for (const SamplingRow& row : rows) {
    if (row.state != nullptr) {
      count += std::ssize(row.state->biases(row.token_in_flight)) * kBiasWords +
               std::ssize(row.state->history());
      for (const std::span<const TokenGroup> groups : row.state->bans(row.token_in_flight)) {
        if (!groups.empty() && counted.insert(groups.data()).second) {
          count += std::ssize(groups) * kTokenGroupWords;
        }
      }
    }
  }
  return count;
}

int64_t SamplingPlanner::workspace_bytes(int32_t num_rows) const {
  return int64_t{sizeof(SegmentSummary)} * num_rows * 2 * ceil_div(vocab_size_, kSegmentTokens);
}

PlannedRow SamplingPlanner::plan_row(const SamplingRow& row) const {
  PlannedRow planned;
  if (row.state != nullptr) {
    require(row.slot >= 0 || !row.token_in_flight, "a row with a token in flight needs a slot");
    planned = row.state->next_row(row.token_in_flight);
    planned.slot = row.slot;
  } else if (row.scored_token) {
    require(*row.scored_token >= 0 && *row.scored_token < vocab_size_, "the token id ",
            *row.scored_token, " is outside the vocabulary of ", vocab_size_);
    planned.task = RowTask::kScore;
    planned.scored_token = *row.scored_token;
    planned.top_logprobs = 0;
  }
  if (row.top_logprobs) {
    require(*row.top_logprobs >= 0 && *row.top_logprobs <= kMaxTopLogprobs,
            "logprobs must be from 0 to ", kMaxTopLogprobs, ", got ", *row.top_logprobs);
    planned.top_logprobs = std::min(*row.top_logprobs, vocab_size_);
  }
  return planned;
}

int64_t SamplingPlanner::write(std::span<const SamplingRow> rows, int32_t num_rows,
                               int32_t first_result, std::span<int32_t> words) const {
  const int64_t count = num_words(rows, num_rows);
  const int64_t room = std::min<int64_t>(std::ssize(words), std::numeric_limits<int32_t>::max());
  require(std::ssize(rows) <= num_rows && count <= room, "a sampling plan of ", rows.size(),
          " rows and ", count, " words does not fit in ", num_rows, " rows and ", room, " words");
  int32_t* const lists = words.data() + num_rows * kRowWords;
  int32_t* list_end = lists;
  std::unordered_map<const TokenGroup*, int32_t> first_words;
  const auto put_once = [&](std::span<const TokenGroup> groups) -> GroupList {
    if (groups.empty()) {
      return {};
    }
    const auto [entry, is_new] =
        first_words.try_emplace(groups.data(), static_cast<int32_t>(list_end - lists));
    list_end = is_new ? put(list_end, groups) : list_end;
    return {entry->second, static_cast<int32_t>(groups.size())};
  };
  for (int32_t index = 0; index < num_rows; ++index) {
    const SamplingRow row = index < std::ssize(rows) ? rows[index] : SamplingRow{};
    PlannedRow planned = plan_row(row);
    planned.result = first_result + index;
    planned.first_word = static_cast<int32_t>(list_end - lists);
    if (row.state != nullptr) {
      list_end = put(list_end, row.state->biases(row.token_in_flight));
      list_end = put(list_end, row.state->history());
      const auto [allowed, short_words, long_words] = row.state->bans(row.token_in_flight);
      planned.allowed = put_once(allowed);
      planned.short_words = put_once(short_words);
      planned.long_words = put_once(long_words);
    }
    std::memcpy(words.data() + index * kRowWords, &planned, sizeof(planned));
  }
  return count;
}

SamplingPlan SamplingPlanner::view(int32_t num_rows, Device device,
                                   const SamplingMemory& memory) const {
  require(!device.is_cuda() || std::ssize(memory.workspace) >= workspace_bytes(num_rows),
          "sampling ", num_rows, " rows needs a workspace of ", workspace_bytes(num_rows),
          " bytes, got ", memory.workspace.size());
  SamplingPlan plan;
  plan.device = device;
  plan.vocab_size = vocab_size_;
  plan.num_rows = num_rows;
  plan.rows = reinterpret_cast<const PlannedRow*>(memory.words);
  plan.lists = memory.words + num_rows * kRowWords;
  plan.last_tokens = memory.last_tokens;
  plan.results = memory.results;
  plan.summaries = reinterpret_cast<SegmentSummary*>(memory.workspace.data());
  return plan;
}

}  // namespace twinllm
