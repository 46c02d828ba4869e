#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/sampling_config.h"
#include "base/sampling_plan.h"
#include "base/stop_words.h"

namespace twinllm {

/// All that the sampler knows of one sequence. It lives on the host and depends on nothing but the
/// sequence's tokens, so a pause or a change of slot does not concern it.
class SamplingState {
 public:
  /// `end_ids` are the ids that `min_tokens` holds back. `sample_index` tells the sequences of one
  /// request apart. Refuses a bad config, and biased or end ids outside the vocabulary; the caller
  /// has checked `prompt`.
  SamplingState(const SamplingConfig& config, int32_t vocab_size, std::span<const int32_t> prompt,
                SharedTokens end_ids, int32_t sample_index = 0);

  /// Adds an output token once the host knows it.
  void append(int32_t token);

  /// Frees what only a running sequence needs.
  void finish();

  /// The settings for the next token, or for the one after it if `token_in_flight`.
  [[nodiscard]] PlannedRow next_row(bool token_in_flight) const;
  [[nodiscard]] std::span<const TokenBias> biases(bool token_in_flight) const;
  [[nodiscard]] std::span<const int32_t> history() const { return history_; }
  /// The lists that a `PlannedRow` calls `allowed`, `short_words` and `long_words`.
  [[nodiscard]] std::array<std::span<const TokenGroup>, 3> bans(bool token_in_flight) const;

 private:
  PlannedRow settings_;
  uint64_t stream_ = 0;
  int32_t prompt_len_;
  int32_t output_len_ = 0;
  int32_t min_tokens_;
  bool penalized_;
  LogitBias logit_bias_;
  SharedTokens end_ids_;  // Null without `min_tokens`.
  /// Listed when a step first asks, so that only running sequences have a list of their own.
  mutable std::vector<TokenBias> biases_;
  mutable bool biases_hold_back_ = false;
  std::vector<int32_t> history_;  // Empty without penalties.
  AllowedTokens allowed_;
  BadWords bad_words_;
  std::vector<int32_t> output_;  // Empty without bad words.
  /// For the next token, and for the one after it.
  std::array<std::vector<TokenGroup>, 2> long_words_;
};

}  // namespace twinllm
