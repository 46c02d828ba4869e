#include "base/token_bans.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace twinllm {
namespace {

void check_token(const char* name, int32_t token, int32_t vocab_size) {
  require(token >= 0 && token < vocab_size, name, " holds ", token, ", but ids are from 0 to ",
          vocab_size - 1);
}

TokenGroup group_of(int32_t token, int32_t after) {
  const auto id = static_cast<uint32_t>(token);
  return {.after = after,
          .index = static_cast<uint16_t>(id / kGroupTokens),
          .bits = static_cast<uint16_t>(1U << (id % kGroupTokens))};
}

/// Sorted, with one entry for each place.
std::vector<TokenGroup> merged(std::vector<TokenGroup> groups) {
  const auto place = [](TokenGroup group) { return std::pair(group.after, group.index); };
  std::ranges::sort(groups, {}, place);
  std::vector<TokenGroup> list;
  for (const TokenGroup group : groups) {
    if (!list.empty() && place(list.back()) == place(group)) {
      list.back().bits |= group.bits;
    } else {
      list.push_back(group);
    }
  }
  return list;
}

}  // namespace

struct AllowedTokens::Index {
  int32_t highest;
  std::vector<TokenGroup> groups;
};

AllowedTokens::AllowedTokens(Given tokens) : SharedSetting(std::move(tokens)) {
  require(std::ssize(given()) <= kMaxVocabSize, "allowed_token_ids may hold at most ",
          kMaxVocabSize, " ids, got ", given().size());
  if (given().empty()) {
    return;
  }
  const auto [lowest, highest] = std::ranges::minmax(given());
  require(lowest >= 0, "allowed_token_ids holds the negative token id ", lowest);
  std::vector<TokenGroup> groups;
  for (const int32_t token : given()) {
    groups.push_back(group_of(token, kAfterAnyToken));
  }
  index_ = std::make_shared<Index>(Index{highest, merged(std::move(groups))});
}

void AllowedTokens::check_vocabulary(int32_t vocab_size) const {
  check_token("allowed_token_ids", index_ ? index_->highest : 0, vocab_size);
}

std::span<const TokenGroup> AllowedTokens::groups() const {
  return index_ ? index_->groups : std::span<const TokenGroup>();
}

/// A tree of the words without their last two tokens, read backwards. Node 0 is the root.
struct BadWords::Index {
  int32_t highest = 0;
  std::map<std::pair<size_t, int32_t>, size_t> children;  // By node and token.
  std::vector<std::vector<TokenGroup>> bans{1};           // By node.

  void add(std::span<const int32_t> word) {
    size_t node = 0;
    for (const int32_t token : word | std::views::reverse | std::views::drop(2)) {
      node = children.try_emplace({node, token}, bans.size()).first->second;
      bans.resize(children.size() + 1);
    }
    const int32_t after = word.size() > 1 ? word[word.size() - 2] : kAfterAnyToken;
    bans[node].push_back(group_of(word.back(), after));
  }
};

BadWords::BadWords(Given words) : SharedSetting(std::move(words)) {
  if (given().empty()) {
    return;
  }
  auto index = std::make_shared<Index>();
  int64_t num_tokens = 0;
  for (const std::vector<int32_t>& word : given()) {
    require(!word.empty(), "bad_words holds an empty word");
    num_tokens += std::ssize(word);
    require(num_tokens <= kMaxBadWordTokens, "bad_words may hold at most ", kMaxBadWordTokens,
            " tokens in all");
    const auto [lowest, highest] = std::ranges::minmax(word);
    require(lowest >= 0, "bad_words holds the negative token id ", lowest);
    index->highest = std::max(index->highest, highest);
    index->add(word);
  }
  index->bans.front() = merged(std::move(index->bans.front()));
  index_ = std::move(index);
}

void BadWords::check_vocabulary(int32_t vocab_size) const {
  check_token("bad_words", index_ ? index_->highest : 0, vocab_size);
}

std::span<const TokenGroup> BadWords::short_words() const {
  return index_ ? index_->bans.front() : std::span<const TokenGroup>();
}

std::vector<TokenGroup> BadWords::long_words(std::span<const int32_t> start) const {
  std::vector<TokenGroup> groups;
  size_t node = 0;
  for (size_t left = index_ ? start.size() : 0; left > 0; --left) {
    const auto child = index_->children.find({node, start[left - 1]});
    if (child == index_->children.end()) {
      break;
    }
    node = child->second;
    groups.insert(groups.end(), index_->bans[node].begin(), index_->bans[node].end());
  }
  return merged(std::move(groups));
}

}  // namespace twinllm
