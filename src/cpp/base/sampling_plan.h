#pragma once

#include <cstdint>
#include <memory>

#include "base/device.h"

namespace twinllm {

inline constexpr int32_t kMaxTopLogprobs = 20;
inline constexpr int32_t kMaxVocabSize = 1U << 20U;
/// The sampler cuts a row of logits into segments of this many tokens.
inline constexpr int32_t kSegmentTokens = 256;
/// A word of a history is `token * kUseLimit + uses`, where `uses` counts the token in the output
/// and is 0 for a token of the prompt alone. A larger count goes on in further words.
inline constexpr int32_t kUseLimit = 2048;
inline constexpr int32_t kMaxUses = kUseLimit - 1;

struct TokenLogprob {
  int32_t token;
  float logprob;
};

/// What the sampler leaves for one row. Only `token` is written unless logprobs were asked for.
/// They are those of the raw logits, before any setting, and may be minus infinity.
struct SampledToken {
  int32_t token;
  float logprob;
  int32_t rank;  // 1 for the likeliest token; equal logits rank by id.
  int32_t num_top;
  TokenLogprob top[kMaxTopLogprobs];  // NOLINT(*-avoid-c-arrays): device code indexes it.
};

struct TokenBias {
  int32_t token;
  float bias;
};

/// Comes after every token.
inline constexpr int32_t kNoToken = INT32_MAX;
inline constexpr int32_t kAfterAnyToken = -1;
inline constexpr int32_t kGroupTokens = 16;

/// Some of the `kGroupTokens` tokens from `index * kGroupTokens` on, with a bit for each.
struct TokenGroup {
  int32_t after;  // The entry counts only if the output ends with this token.
  uint16_t index;
  uint16_t bits;
};
static_assert(kMaxVocabSize / kGroupTokens - 1 <= UINT16_MAX);

/// Groups in `SamplingPlan::lists`, sorted by `after` and then by `index`. Rows may share a list.
struct GroupList {
  int32_t first_word = 0;
  int32_t count = 0;
};

enum class RowTask : int32_t { kNone, kScore, kGreedy, kDraw };  // NOLINT(performance-enum-size)

/// What to do with one row of logits.
struct alignas(16) PlannedRow {
  // The pass over the logits waits for these, so they lie together.
  RowTask task = RowTask::kNone;
  int32_t top_logprobs = -1;  // -1 for no logprobs at all.
  float scale = 1;            // log2(e) / temperature.
  int32_t slot = -1;          // In `SamplingPlan::last_tokens`; -1 for none.
  /// 1 when the penalties and bad words must also count the token in `last_tokens[slot]`.
  int32_t counts_last_token = 0;
  /// Two lists in `SamplingPlan::lists`, each sorted by token: `num_biases` of `TokenBias`, then
  /// `num_history` words of history.
  int32_t first_word = 0;
  int32_t num_biases = 0;
  int32_t num_history = 0;
  GroupList allowed;  // Empty when all tokens are.
  GroupList short_words;
  GroupList long_words;

  uint64_t noise_key = 0;  // Stands for the seed, the sample and the position.
  int32_t result = 0;      // In `SamplingPlan::results`.
  int32_t scored_token = 0;
  float min_p_gap = 0;  // How far below the largest logit `min_p` reaches.
  int32_t top_k = 0;    // 0, or below the size of the vocabulary.
  float top_p = 1;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int32_t last_token = kNoToken;  // Of the output, for bad words, unless it is in flight.
};

/// A segment's largest logit, and the sum of its tokens' weights relative to that token's.
struct alignas(8) SegmentSummary {
  float max;
  float mass;
};

/// How each row of a step's logits becomes a token. The pointers are valid on `device`.
struct SamplingPlan {
  Device device;
  int32_t vocab_size = 0;
  int32_t num_rows = 0;

  const PlannedRow* rows = nullptr;  // [num_rows]
  const int32_t* lists = nullptr;
  int32_t* last_tokens = nullptr;
  SampledToken* results = nullptr;
  /// The GPU's workspace, [num_rows, 2, segments]: for sampling, then for logprobs.
  SegmentSummary* summaries = nullptr;

  /// The plan was made without an executor: row `i` reports to `results[i]`, and all rows ask for
  /// the same number of top logprobs.
  bool standalone = false;
  int32_t standalone_top_logprobs = 0;

  /// Keeps the memory alive.
  std::shared_ptr<void> owner;
  /// Expires when the memory is given to another step; kernels refuse the plan from then on.
  std::weak_ptr<void> lease;
};

}  // namespace twinllm
