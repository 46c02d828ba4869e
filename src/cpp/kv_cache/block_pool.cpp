#include "kv_cache/block_pool.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <string_view>
#include <utility>

#include "kv_cache/events.h"

namespace twinllm {
namespace {

int32_t num_nodes(const PoolShape& shape) {
  return shape.has_tree ? shape.num_blocks + shape.num_host_blocks : 0;
}

/// A stack that hands out 0 first.
std::vector<int32_t> all_ids(int32_t count) {
  std::vector<int32_t> ids(count);
  std::iota(ids.rbegin(), ids.rend(), 0);
  return ids;
}

int32_t pop(std::vector<int32_t>& stack) {
  const int32_t top = stack.back();
  stack.pop_back();
  return top;
}

template <typename T>
uint64_t hash_of(std::span<const T> values) {
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

uint64_t block_hash(uint64_t parent_hash, const BlockKey& key) {
  const std::array parts{parent_hash, hash_of<char>(key.salt), hash_of(key.tokens)};
  return hash_of<uint64_t>(parts);
}

}  // namespace

BlockPool::BlockPool(const PoolShape& shape, int32_t offload_min_priority,
                     std::shared_ptr<KVCacheEventManager> events)
    : tree_(num_nodes(shape), shape.tokens_per_block),
      states_(num_nodes(shape) + 1),
      num_free_(shape.num_blocks),
      offload_min_priority_(offload_min_priority),
      events_(std::move(events)) {
  levels_[kDevice].empty = all_ids(shape.num_blocks);
  levels_[kHost].empty = all_ids(shape.num_host_blocks);
  if (events_) {
    hashes_.resize(states_.size());
    events_->push(KVCacheCreatedData{{shape.num_blocks, shape.num_host_blocks}});
  }
}

int32_t BlockPool::take_block() {
  if (levels_[kDevice].empty.empty()) {
    evict_from_device();
  }
  --num_free_;
  return pop(levels_[kDevice].empty);
}

void BlockPool::free_block(int32_t block) {
  levels_[kDevice].empty.push_back(block);
  ++num_free_;
}

NodeId BlockPool::attach(const BlockKey& key, int32_t block) {
  const NodeId node = tree_.insert(key);
  states_[node] = {.block = block};
  ++states_[key.parent].num_device_children;
  return node;
}

int32_t BlockPool::detach(NodeId node) {
  unlink(node);
  return states_[node].block;
}

void BlockPool::mark_written(std::span<const NodeId> chain) {
  for (const NodeId node : chain) {
    states_[node].written = true;
  }
  if (events_ && !chain.empty()) {
    for (const NodeId node : chain) {
      hashes_[node] = block_hash(hashes_[tree_.parent(node)], tree_.key_of(node));
    }
    events_->push(describe(chain));
  }
}

void BlockPool::hold(std::span<const NodeId> nodes) {
  for (const NodeId node : nodes) {
    NodeState& state = states_[node];
    if (state.num_holders++ > 0) {
      continue;
    }
    dequeue(node);
    num_free_ -= state.level == kDevice ? 1 : 0;
    if (state.timed) {
      timers_.stop(node);
    }
  }
}

void BlockPool::release(std::span<const NodeId> path, bool keep) {
  ++clock_;
  for (const NodeId node : path | std::views::reverse) {
    NodeState& state = states_[node];
    if (--state.num_holders > 0) {
      continue;
    }
    ++num_free_;
    if (!keep) {
      remove_leaf(node);
      continue;
    }
    state.last_use = clock_;
    enqueue_if_evictable(node);
    if (state.timed) {
      timers_.start(node);
    }
  }
}

void BlockPool::restore(std::span<const NodeId> path) {
  // Room is made for a group at a time, so that its offloads and its restores each move as one
  // batch. A group ends early when the host needs the blocks that its restores give back.
  constexpr size_t kMaxGroup = 64;
  const LevelBlocks& host = levels_[kHost];
  const auto has_room = [&] {
    return !levels_[kDevice].empty.empty() || !host.empty.empty() ||
           levels_[kDevice].leaves.first().priority < offload_min_priority_ ||
           (!host.leaves.empty() &&
            host.leaves.first().priority <= levels_[kDevice].leaves.first().priority);
  };
  auto next = std::ranges::partition_point(path, [&](NodeId node) { return is_on_device(node); });
  std::vector<int32_t> blocks;
  while (next != path.end()) {
    const size_t limit = std::min<size_t>(kMaxGroup, path.end() - next);
    blocks.assign(1, take_block());
    while (blocks.size() < limit && has_room()) {
      blocks.push_back(take_block());
    }
    for (const int32_t block : blocks) {
      copy_out(*next, block);
      move_to_device(*next++, block);
    }
  }
}

void BlockPool::move_to_device(NodeId node, int32_t block) {
  move(node, kDevice, block);
}

void BlockPool::copy_out(NodeId node, int32_t block) {
  const auto kind =
      is_on_device(node) ? BlockCopyKind::kDeviceToDevice : BlockCopyKind::kHostToDevice;
  copies_.push({kind, states_[node].block, block});
}

void BlockPool::retain(NodeId node, const Retention& retention) {
  set_priority(node, retention.priority);
  clear_timer(node);
  if (retention.duration) {
    timers_.add(node, *retention.duration);
    states_[node].timed = true;
  }
}

void BlockPool::expire_retentions() {
  while (const std::optional<NodeId> node = timers_.first_expired()) {
    clear_timer(*node);
    set_priority(*node, kDefaultRetentionPriority);
  }
}

std::vector<KVCacheStoredData> BlockPool::snapshot() const {
  std::vector<KVCacheStoredData> blocks;
  for (const NodeId node : tree_.all_nodes()) {
    if (is_written(node)) {
      blocks.push_back(describe({&node, 1}));
    }
  }
  return blocks;
}

void BlockPool::evict_from_device() {
  const NodeId node = levels_[kDevice].leaves.first().node;
  if (priority(node) < offload_min_priority_ || !make_host_room(priority(node))) {
    remove_subtree(node);
    return;
  }
  const int32_t host_block = pop(levels_[kHost].empty);
  copies_.push({BlockCopyKind::kDeviceToHost, block(node), host_block});
  move(node, kHost, host_block);
}

bool BlockPool::make_host_room(int32_t priority) {
  const LevelBlocks& host = levels_[kHost];
  if (host.empty.empty() && !host.leaves.empty() && host.leaves.first().priority <= priority) {
    remove_leaf(host.leaves.first().node);
  }
  return !host.empty.empty();
}

/// Descendants on the host cannot be reached without `top`, so they go with it.
void BlockPool::remove_subtree(NodeId top) {
  const NodeId end = tree_.parent(top);
  for (NodeId node = top; node != end;) {
    if (tree_.is_leaf(node)) {
      remove_leaf(std::exchange(node, tree_.parent(node)));
    } else {
      node = tree_.any_child(node);
    }
  }
}

void BlockPool::remove_leaf(NodeId node) {
  unlink(node);
  levels_[states_[node].level].empty.push_back(states_[node].block);
}

void BlockPool::unlink(NodeId node) {
  dequeue(node);
  clear_timer(node);
  if (events_ && is_written(node)) {
    events_->push(KVCacheRemovedData{{hashes_[node]}});
  }
  const NodeId parent = tree_.parent(node);
  states_[parent].num_device_children -= is_on_device(node) ? 1 : 0;
  tree_.remove(node);
  enqueue_if_evictable(parent);
}

void BlockPool::move(NodeId node, Level level, int32_t block) {
  dequeue(node);
  NodeState& state = states_[node];
  levels_[state.level].empty.push_back(state.block);
  if (events_) {
    events_->push(KVCacheUpdatedData{hashes_[node], {{state.level, level}}, std::nullopt});
  }
  state.level = level;
  state.block = block;
  enqueue_if_evictable(node);

  const NodeId parent = tree_.parent(node);
  states_[parent].num_device_children += level == kDevice ? 1 : -1;
  enqueue_if_evictable(parent);
}

void BlockPool::set_priority(NodeId node, int32_t priority) {
  NodeState& state = states_[node];
  if (state.priority == priority) {
    return;
  }
  if (events_ && state.written) {
    events_->push(KVCacheUpdatedData{hashes_[node], std::nullopt, {{state.priority, priority}}});
  }
  dequeue(node);
  state.priority = static_cast<uint8_t>(priority);
  enqueue_if_evictable(node);
}

void BlockPool::clear_timer(NodeId node) {
  if (states_[node].timed) {
    timers_.remove(node);
    states_[node].timed = false;
  }
}

void BlockPool::dequeue(NodeId node) {
  NodeState& state = states_[node];
  if (state.queued) {
    levels_[state.level].leaves.erase({state.priority, state.last_use, node});
    state.queued = false;
  }
}

void BlockPool::enqueue_if_evictable(NodeId node) {
  NodeState& state = states_[node];
  const bool is_leaf =
      state.level == kDevice ? state.num_device_children == 0 : tree_.is_leaf(node);
  if (is_leaf && state.num_holders == 0 && !state.queued) {
    levels_[state.level].leaves.insert({state.priority, state.last_use, node});
    state.queued = true;
  }
}

KVCacheStoredData BlockPool::describe(std::span<const NodeId> chain) const {
  KVCacheStoredData stored;
  if (const NodeId parent = tree_.parent(chain.front()); parent != kRootNode) {
    stored.parent_hash = hashes_[parent];
  }
  for (const NodeId node : chain) {
    const std::span<const int32_t> tokens = tree_.key_of(node).tokens;
    stored.blocks.push_back(
        {hashes_[node], {tokens.begin(), tokens.end()}, states_[node].level, priority(node)});
  }
  return stored;
}

}  // namespace twinllm
