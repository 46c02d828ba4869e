#include "base/stop_words.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace twinllm {
namespace {

constexpr size_t kMaxStopWordTokens = 4096;

int32_t last_token(std::span<const int32_t> word) {
  return word.back();
}

}  // namespace

SharedTokens share_tokens(std::vector<int32_t> tokens) {
  if (tokens.empty()) {
    return nullptr;
  }
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return std::make_shared<const std::vector<int32_t>>(std::move(tokens));
}

struct StopWords::Index {
  std::vector<std::span<const int32_t>> by_last_token;
  SharedTokens single_tokens;
  std::array<int32_t, 2> extremes{};
};

StopWords::StopWords(Given words) : SharedSetting(std::move(words)) {
  size_t num_tokens = 0;
  for (const std::vector<int32_t>& word : given()) {
    require(!word.empty(), "stop_words holds an empty word");
    num_tokens += word.size();
  }
  require(num_tokens <= kMaxStopWordTokens, "stop_words may hold ", kMaxStopWordTokens,
          " tokens in all, got ", num_tokens);
  if (given().empty()) {
    return;
  }
  auto index = std::make_shared<Index>();
  index->by_last_token.assign(given().begin(), given().end());
  std::ranges::sort(index->by_last_token, {}, last_token);
  index->extremes.fill(given().front().front());
  std::vector<int32_t> single_tokens;
  for (const std::vector<int32_t>& word : given()) {
    const auto [lowest, highest] = std::ranges::minmax(word);
    index->extremes = {std::min(index->extremes[0], lowest), std::max(index->extremes[1], highest)};
    if (word.size() == 1) {
      single_tokens.push_back(word.front());
    }
  }
  index->single_tokens = share_tokens(std::move(single_tokens));
  index_ = std::move(index);
}

SharedTokens StopWords::single_tokens() const {
  return index_ ? index_->single_tokens : nullptr;
}

std::span<const int32_t> StopWords::extremes() const {
  return index_ ? index_->extremes : std::span<const int32_t>();
}

bool StopWords::end(std::span<const int32_t> output) const {
  const auto ends_output = [&](std::span<const int32_t> word) {
    return word.size() <= output.size() && std::ranges::equal(word, output.last(word.size()));
  };
  return index_ && std::ranges::any_of(std::ranges::equal_range(index_->by_last_token,
                                                                output.back(), {}, last_token),
                                       ends_output);
}

}  // namespace twinllm
