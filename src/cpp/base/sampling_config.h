#pragma once

#include <cstdint>
#include <optional>

#include "base/logit_bias.h"
#include "base/token_bans.h"

namespace twinllm {

inline constexpr int32_t kMaxReturnSequences = 16384;

/// How a request picks its tokens. The settings apply in this order: `logit_bias` and
/// `min_tokens`, the penalties, the bans, `temperature`, `min_p`, `top_k`, `top_p`.
struct SamplingConfig {
  /// 0 takes the likeliest token, the lowest id among equals.
  double temperature = 1;
  /// 0, or the size of the vocabulary and above, keeps every token. 1 is the same as temperature 0.
  int32_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  /// From 0 to 2**64 - 1. Without one, each sequence draws a fresh seed.
  std::optional<uint64_t> seed;
  /// End and stop ids cannot be sampled until the output has this many tokens.
  int32_t min_tokens = 0;
  /// Applies to the tokens of the prompt and the output; the other two to the output alone.
  double repetition_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  int32_t num_return_sequences = 1;
  LogitBias logit_bias;
  AllowedTokens allowed_token_ids;
  BadWords bad_words;

  bool operator==(const SamplingConfig&) const = default;
  void validate() const;
};

}  // namespace twinllm
