#include "kv_cache/prefix_tree.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace twinllm {
namespace {

int32_t common_length(std::span<const int32_t> left, std::span<const int32_t> right) {
  // Most comparisons are of equal blocks, and this one compiles to memcmp.
  if (left.size() == right.size() && std::equal(left.begin(), left.end(), right.begin())) {
    return static_cast<int32_t>(left.size());
  }
  return static_cast<int32_t>(std::ranges::mismatch(left, right).in1 - left.begin());
}

}  // namespace

bool PrefixTree::KeyOrder::operator()(const BlockKey& left, const BlockKey& right) const {
  if (left.parent != right.parent) {
    return left.parent < right.parent;
  }
  if (left.salt != right.salt) {
    return left.salt < right.salt;
  }
  return std::ranges::lexicographical_compare(left.tokens, right.tokens);
}

bool PrefixTree::KeyOrder::operator()(NodeId left, const BlockKey& right) const {
  return (*this)(tree->key_of(left), right);
}

bool PrefixTree::KeyOrder::operator()(const BlockKey& left, NodeId right) const {
  return (*this)(left, tree->key_of(right));
}

bool PrefixTree::KeyOrder::operator()(NodeId left, NodeId right) const {
  return (*this)(tree->key_of(left), tree->key_of(right));
}

PrefixTree::PrefixTree(int32_t capacity, int32_t tokens_per_block)
    : tokens_per_block_(tokens_per_block),
      nodes_(capacity + 1),
      tokens_(capacity == 0 ? 0 : nodes_.size() * tokens_per_block),
      free_nodes_(capacity),
      siblings_(KeyOrder{this}) {
  std::iota(free_nodes_.rbegin(), free_nodes_.rend(), kRootNode + 1);
}

BlockKey PrefixTree::key_of(NodeId node) const {
  BlockKey key{parent(node), {}, tokens(node)};
  if (key.parent == kRootNode) {
    if (const auto salt = salts_.find(node); salt != salts_.end()) {
      key.salt = salt->second;
    }
  }
  return key;
}

BlockMatch PrefixTree::closest(const BlockKey& key) const {
  const Node& parent = nodes_[key.parent];
  const bool has_direct_child = parent.direct_child != kNoNode;
  BlockMatch direct;
  if (has_direct_child) {
    direct = {parent.direct_child, common_length(tokens(parent.direct_child), key.tokens)};
  }
  if (direct.num_tokens == std::ssize(key.tokens) ||
      parent.num_children == (has_direct_child ? 1 : 0)) {
    return direct;
  }
  const BlockMatch sibling = closest_sibling(key);
  return sibling.num_tokens > direct.num_tokens ? sibling : direct;
}

BlockMatch PrefixTree::closest_sibling(BlockKey key) const {
  if (key.parent != kRootNode) {
    key.salt = {};
  }
  BlockMatch best;
  const auto consider = [&](NodeId node) {
    const BlockKey other = key_of(node);
    if (other.parent == key.parent && other.salt == key.salt) {
      const int32_t length = common_length(other.tokens, key.tokens);
      best = length > best.num_tokens ? BlockMatch{node, length} : best;
    }
  };
  const auto next = siblings_.lower_bound(key);
  if (next != siblings_.end()) {
    consider(*next);
  }
  if (next != siblings_.begin()) {
    consider(*std::prev(next));
  }
  return best;
}

NodeId PrefixTree::insert(const BlockKey& key) {
  const NodeId node = free_nodes_.back();
  free_nodes_.pop_back();
  nodes_[node] = {.parent = key.parent, .num_tokens = static_cast<int32_t>(key.tokens.size())};
  std::copy(key.tokens.begin(), key.tokens.end(), tokens_.begin() + (node * tokens_per_block_));

  Node& parent = nodes_[key.parent];
  ++parent.num_children;
  if (key.parent != kRootNode && parent.direct_child == kNoNode) {
    parent.direct_child = node;
    return node;
  }
  if (key.parent == kRootNode && !key.salt.empty()) {
    salts_.emplace(node, key.salt);
  }
  siblings_.insert(node);
  return node;
}

void PrefixTree::remove(NodeId node) {
  Node& parent = nodes_[nodes_[node].parent];
  --parent.num_children;
  if (parent.direct_child == node) {
    parent.direct_child = kNoNode;
  } else {
    siblings_.erase(node);
    salts_.erase(node);
  }
  free_nodes_.push_back(node);
}

NodeId PrefixTree::any_child(NodeId node) const {
  const NodeId direct = nodes_[node].direct_child;
  return direct != kNoNode ? direct : *siblings_.lower_bound(BlockKey{node, {}, {}});
}

std::vector<NodeId> PrefixTree::all_nodes() const {
  std::vector<NodeId> order{kRootNode};
  for (size_t visited = 0; visited < order.size(); ++visited) {
    const NodeId node = order[visited];
    if (nodes_[node].direct_child != kNoNode) {
      order.push_back(nodes_[node].direct_child);
    }
    std::copy(siblings_.lower_bound(BlockKey{node, {}, {}}),
              siblings_.lower_bound(BlockKey{node + 1, {}, {}}), std::back_inserter(order));
  }
  order.erase(order.begin());
  return order;
}

}  // namespace twinllm
