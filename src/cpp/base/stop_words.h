#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/shared_setting.h"

namespace twinllm {

/// Sorted, without repeats, and shared by many sequences. Null for none.
using SharedTokens = std::shared_ptr<const std::vector<int32_t>>;

SharedTokens share_tokens(std::vector<int32_t> tokens);

/// Lists of token ids that end an output.
class StopWords : public SharedSetting<std::vector<std::vector<int32_t>>> {
 public:
  StopWords() = default;
  explicit StopWords(Given words);

  /// The words of one token.
  [[nodiscard]] SharedTokens single_tokens() const;
  /// The lowest and the highest id, or nothing, to hold against a vocabulary.
  [[nodiscard]] std::span<const int32_t> extremes() const;
  /// Whether an output of one token or more ends with one of the words.
  [[nodiscard]] bool end(std::span<const int32_t> output) const;

 private:
  struct Index;
  std::shared_ptr<const Index> index_;  // Null for none.
};

}  // namespace twinllm
