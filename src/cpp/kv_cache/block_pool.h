#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kv_cache/block_copy.h"
#include "kv_cache/eviction_queue.h"
#include "kv_cache/kv_cache_config.h"
#include "kv_cache/prefix_tree.h"
#include "kv_cache/retention_timers.h"

namespace twinllm {

class KVCacheEventManager;
struct KVCacheStoredData;

struct PoolShape {
  int32_t num_blocks = 0;
  int32_t num_host_blocks = 0;
  int32_t tokens_per_block = 0;
  /// False if no block will ever be put in the tree.
  bool has_tree = true;
};

/// Owns every block of the device and of the host. A device block is empty, private to one
/// sequence, or a node of the tree, which is held by any number of sequences or by none.
///
/// Sequences hold paths from the root, and blocks leave the device leaves first. So the parent
/// of a held node is held, and the parent of a device node is on the device.
class BlockPool {
 public:
  /// `events` may be null.
  BlockPool(const PoolShape& shape, int32_t offload_min_priority,
            std::shared_ptr<KVCacheEventManager> events);

  /// Device blocks that no sequence holds.
  [[nodiscard]] int32_t num_free() const { return num_free_; }
  /// A private block: an empty one, or else an evicted one. One must be free.
  int32_t take_block();
  void free_block(int32_t block);

  /// Makes a private block a node, held once and not yet written. Its parent must be held.
  NodeId attach(const BlockKey& key, int32_t block);
  /// Makes a leaf that is held once a private block again.
  int32_t detach(NodeId node);
  /// Lets others reuse a chain of attached nodes.
  void mark_written(std::span<const NodeId> chain);

  void hold(std::span<const NodeId> nodes);
  /// Gives up a path from the root. With `keep` false, what nobody else holds is emptied.
  void release(std::span<const NodeId> path, bool keep);
  /// Brings back the nodes of a held path that are on the host. Enough blocks must be free.
  void restore(std::span<const NodeId> path);
  /// Moves a held node from the host into a private block, which has or will get its contents.
  void move_to_device(NodeId node, int32_t block);
  /// Orders a copy of the node's contents, wherever they are, into a device block.
  void copy_out(NodeId node, int32_t block);
  BlockCopies take_copies() { return copies_.take(); }

  /// The node must be held.
  void retain(NodeId node, const Retention& retention);
  /// Returns each priority whose duration has passed to the default.
  void expire_retentions();

  [[nodiscard]] const PrefixTree& tree() const { return tree_; }
  [[nodiscard]] int32_t block(NodeId node) const { return states_[node].block; }
  [[nodiscard]] int32_t priority(NodeId node) const { return states_[node].priority; }
  [[nodiscard]] bool is_held(NodeId node) const { return states_[node].num_holders > 0; }
  [[nodiscard]] bool is_written(NodeId node) const { return states_[node].written; }
  [[nodiscard]] bool is_on_device(NodeId node) const { return states_[node].level == kDevice; }
  [[nodiscard]] std::vector<KVCacheStoredData> snapshot() const;

 private:
  enum Level : uint8_t { kDevice, kHost };

  struct NodeState {
    int64_t last_use = 0;
    /// An id in the pool of `level`.
    int32_t block = 0;
    int32_t num_holders = 1;
    int32_t num_device_children = 0;
    uint8_t priority = kDefaultRetentionPriority;
    Level level = kDevice;
    bool written : 1 = false;
    bool queued : 1 = false;
    bool timed : 1 = false;
  };

  struct LevelBlocks {
    std::vector<int32_t> empty;
    EvictionQueue leaves;
  };

  void evict_from_device();
  bool make_host_room(int32_t priority);
  void remove_subtree(NodeId top);
  void remove_leaf(NodeId node);
  void unlink(NodeId node);
  void move(NodeId node, Level level, int32_t block);
  void set_priority(NodeId node, int32_t priority);
  void clear_timer(NodeId node);
  /// A node leaves its queue before its rank or level changes, and is offered to one afterwards.
  void dequeue(NodeId node);
  void enqueue_if_evictable(NodeId node);
  [[nodiscard]] KVCacheStoredData describe(std::span<const NodeId> chain) const;

  PrefixTree tree_;
  std::vector<NodeState> states_;
  std::array<LevelBlocks, 2> levels_;
  int32_t num_free_;
  int32_t offload_min_priority_;
  /// Counts releases.
  int64_t clock_ = 0;
  RetentionTimers timers_;
  BlockCopyQueue copies_;
  std::shared_ptr<KVCacheEventManager> events_;
  /// The names of the nodes in events, and empty without them.
  std::vector<uint64_t> hashes_;
};

}  // namespace twinllm
