// Settings that rule tokens out. Each is checked and indexed once, and all its copies share that.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/sampling_plan.h"

namespace twinllm {

inline constexpr int32_t kMaxBadWordTokens = 1 << 17;

/// The only tokens that may be sampled. Without any, all may be.
class AllowedTokens {
 public:
  using Given = std::vector<int32_t>;

  AllowedTokens() = default;
  explicit AllowedTokens(Given tokens);

  [[nodiscard]] const Given& given() const;
  void check_vocabulary(int32_t vocab_size) const;
  [[nodiscard]] std::span<const TokenGroup> groups() const;

  bool operator==(const AllowedTokens& other) const { return given() == other.given(); }

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

/// Lists of token ids that no output may complete.
///
/// The host may plan a step before it knows the output's last token. So it matches all but a word's
/// last two tokens, and the sampler looks up what is banned after the last token.
class BadWords {
 public:
  using Given = std::vector<std::vector<int32_t>>;

  BadWords() = default;
  explicit BadWords(Given words);

  [[nodiscard]] const Given& given() const;
  void check_vocabulary(int32_t vocab_size) const;
  /// The bans of the words of one or two tokens, which are the same for every output.
  [[nodiscard]] std::span<const TokenGroup> short_words() const;
  /// The bans of the longer words, for an output that is `start` and one more token.
  [[nodiscard]] std::vector<TokenGroup> long_words(std::span<const int32_t> start) const;

  bool operator==(const BadWords& other) const { return given() == other.given(); }

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

}  // namespace twinllm
