#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kv_cache/block_table.h"

namespace twinllm {

inline constexpr NodeId kRootNode = 0;
inline constexpr NodeId kNoNode = -1;

/// What a block is found by. The salt counts under the root only: deeper nodes inherit it.
struct BlockKey {
  NodeId parent = kRootNode;
  std::string_view salt;
  std::span<const int32_t> tokens;
};

/// A child, and how many tokens it has in common with the start of a key.
struct BlockMatch {
  NodeId node = kNoNode;
  int32_t num_tokens = 0;
};

/// A tree with one block's tokens in each node. Nothing is hashed. A node links to one child
/// directly, so a chain costs one comparison a block; its other children are kept in token order,
/// where the best partial match is a neighbour of the key.
class PrefixTree {
 public:
  PrefixTree(int32_t capacity, int32_t tokens_per_block);
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  /// The child of the key's parent that has the longest start in common with the key.
  [[nodiscard]] BlockMatch closest(const BlockKey& key) const;
  /// The key must be new.
  NodeId insert(const BlockKey& key);
  /// The node must be a leaf.
  void remove(NodeId node);

  [[nodiscard]] NodeId parent(NodeId node) const { return nodes_[node].parent; }
  [[nodiscard]] bool is_leaf(NodeId node) const { return nodes_[node].num_children == 0; }
  /// The node must have a child.
  [[nodiscard]] NodeId any_child(NodeId node) const;
  [[nodiscard]] int32_t num_tokens(NodeId node) const { return nodes_[node].num_tokens; }
  [[nodiscard]] BlockKey key_of(NodeId node) const;
  /// Every node but the root, parents first.
  [[nodiscard]] std::vector<NodeId> all_nodes() const;

 private:
  struct Node {
    NodeId parent = kNoNode;
    /// The root has none, so that its children are always compared with their salt.
    NodeId direct_child = kNoNode;
    int32_t num_children = 0;
    int32_t num_tokens = 0;
  };

  struct KeyOrder {
    using is_transparent = void;
    bool operator()(const BlockKey& left, const BlockKey& right) const;
    bool operator()(NodeId left, const BlockKey& right) const;
    bool operator()(const BlockKey& left, NodeId right) const;
    bool operator()(NodeId left, NodeId right) const;

    const PrefixTree* tree;
  };

  [[nodiscard]] std::span<const int32_t> tokens(NodeId node) const {
    return {tokens_.data() + (node * tokens_per_block_), static_cast<size_t>(num_tokens(node))};
  }
  [[nodiscard]] BlockMatch closest_sibling(BlockKey key) const;

  int64_t tokens_per_block_;
  std::vector<Node> nodes_;
  std::vector<int32_t> tokens_;
  std::vector<NodeId> free_nodes_;
  /// Every node that is not its parent's direct child.
  std::set<NodeId, KeyOrder> siblings_;
  std::unordered_map<NodeId, std::string> salts_;
};

}  // namespace twinllm
