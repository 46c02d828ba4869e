#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace twinllm {

/// Sorted, without repeats, and shared by many sequences. Null for none.
using SharedTokens = std::shared_ptr<const std::vector<int32_t>>;

SharedTokens share_tokens(std::vector<int32_t> tokens);

/// Lists of token ids that end an output. They are checked once and never change, so all copies
/// share them.
class StopWords {
 public:
  using Given = std::vector<std::vector<int32_t>>;

  StopWords() = default;
  explicit StopWords(Given words);

  [[nodiscard]] const Given& given() const;
  /// The words of one token.
  [[nodiscard]] SharedTokens single_tokens() const;
  /// The lowest and the highest id, or nothing, to hold against a vocabulary.
  [[nodiscard]] std::span<const int32_t> extremes() const;
  /// Whether an output of one token or more ends with one of the words.
  [[nodiscard]] bool end(std::span<const int32_t> output) const;

  bool operator==(const StopWords& other) const { return given() == other.given(); }

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

}  // namespace twinllm
