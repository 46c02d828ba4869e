// Settings that rule tokens out. All the copies of one share its index.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/sampling_plan.h"
#include "base/shared_setting.h"

namespace twinllm {

inline constexpr int32_t kMaxBadWordTokens = 1 << 17;

/// The only tokens that may be sampled. Without any, all may be.
class AllowedTokens : public SharedSetting<std::vector<int32_t>> {
 public:
  AllowedTokens() = default;
  explicit AllowedTokens(Given tokens);

  void check_vocabulary(int32_t vocab_size) const;
  [[nodiscard]] std::span<const TokenGroup> groups() const;

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

/// Lists of token ids that no output may complete.
///
/// The host may plan a step before it knows the output's last token. So it matches all but a word's
/// last two tokens, and the sampler looks up what is banned after the last token.
class BadWords : public SharedSetting<std::vector<std::vector<int32_t>>> {
 public:
  BadWords() = default;
  explicit BadWords(Given words);

  void check_vocabulary(int32_t vocab_size) const;
  /// The bans of the words of one or two tokens, which are the same for every output.
  [[nodiscard]] std::span<const TokenGroup> short_words() const;
  /// The bans of the longer words, for an output that is `start` and one more token.
  [[nodiscard]] std::vector<TokenGroup> long_words(std::span<const int32_t> start) const;

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

}  // namespace twinllm
