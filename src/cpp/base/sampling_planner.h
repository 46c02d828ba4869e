#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/sampling_plan.h"
#include "base/sampling_state.h"

namespace twinllm {

/// A row of logits as the planner is told of it. With neither `state` nor `scored_token` the row
/// is passed over.
struct SamplingRow {
  /// The sequence to sample a token for.
  const SamplingState* state = nullptr;
  /// Without `state`: the token whose logprob is wanted, as for a prompt.
  std::optional<int32_t> scored_token;
  /// The sampled token is also written to `last_tokens[slot]`, unless this is -1. No two rows of a
  /// step share a slot.
  int32_t slot = -1;
  /// The sequence has one more token than `state` was told of, which an earlier step on the same
  /// stream leaves in `last_tokens[slot]`.
  bool token_in_flight = false;
  /// Asks for the token's logprob and rank, and for this many of the likeliest tokens.
  std::optional<int32_t> top_logprobs;
};

/// Where a plan's memory is, as the device sees it.
struct SamplingMemory {
  const int32_t* words = nullptr;   // 16-byte aligned.
  std::span<std::byte> workspace;   // 16-byte aligned, with any contents. Unused on a CPU.
  int32_t* last_tokens = nullptr;   // [slots]
  SampledToken* results = nullptr;  // May be mapped pinned memory.
};

/// Turns the rows of a step into the words of a `SamplingPlan`. Integers only: the caller owns the
/// memory and moves the words to the device. All steps padded to the same number of rows have the
/// same view, whatever their settings, so one CUDA graph serves them.
class SamplingPlanner {
 public:
  /// `max_seq_len` matters to `max_words` alone.
  SamplingPlanner(int64_t vocab_size, int32_t max_seq_len);

  /// The most words that `write` needs for `num_rows` rows, of which at most `num_sequences` have
  /// a `state`, bad words of several tokens aside. It allows for penalties on full-length
  /// sequences, so most are never touched.
  [[nodiscard]] int64_t max_words(int32_t num_rows, int32_t num_sequences) const;
  /// The words that `write` needs for just these rows.
  [[nodiscard]] static int64_t num_words(std::span<const SamplingRow> rows, int32_t num_rows);
  /// The device memory that a GPU needs for this many rows or fewer.
  [[nodiscard]] int64_t workspace_bytes(int32_t num_rows) const;

  /// Writes `rows`, padded to `num_rows`, and returns the number of words to copy. Row `i` reports
  /// to `results[first_result + i]`, so that two steps in flight can use two halves of one array.
  int64_t write(std::span<const SamplingRow> rows, int32_t num_rows, int32_t first_result,
                std::span<int32_t> words) const;

  /// The plan of any step padded to `num_rows`. The caller sets `owner` and `lease`.
  [[nodiscard]] SamplingPlan view(int32_t num_rows, Device device,
                                  const SamplingMemory& memory) const;

 private:
  [[nodiscard]] PlannedRow plan_row(const SamplingRow& row) const;

  int32_t vocab_size_;
  int32_t max_seq_len_;
};

}  // namespace twinllm
