#include "kv_cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/rounding.h"

namespace twinllm {
namespace {

template <typename Range>
int32_t count(const Range& range) {
  return static_cast<int32_t>(range.size());
}

/// The last token is always recomputed: its logits are not cached.
int32_t num_reusable(const CacheSequence& sequence) {
  return sequence.reuses ? count(sequence.tokens) - 1 : 0;
}

}  // namespace

PrefixCache::PrefixCache(const PoolShape& shape, const KvCacheConfig& config,
                         std::shared_ptr<KVCacheEventManager> events)
    : pool_(shape, config.secondary_offload_min_priority, std::move(events)),
      tokens_per_block_(shape.tokens_per_block),
      config_(config) {}

BlockKey PrefixCache::next_key(const CacheSequence& sequence,
                               const std::vector<NodeId>& path) const {
  const auto rest = sequence.tokens.subspan(path.size() * tokens_per_block_);
  return {path.empty() ? kRootNode : path.back(), sequence.salt,
          rest.first(std::min(count(rest), tokens_per_block_))};
}

PrefixMatch PrefixCache::match(const CacheSequence& sequence) const {
  PrefixMatch match;
  match.nodes.reserve(ceil_div(count(sequence.tokens), tokens_per_block_));
  const bool copies = config_.enable_partial_reuse && config_.copy_on_partial_reuse;
  for (int32_t left = num_reusable(sequence); left > 0; left -= tokens_per_block_) {
    const BlockKey key = next_key(sequence, match.nodes);
    const BlockMatch found = pool_.tree().closest(key);
    if (found.num_tokens < count(key.tokens)) {
      break;
    }
    const bool whole = left >= tokens_per_block_;
    if (!whole || !pool_.is_written(found.node)) {
      match.pending = !pool_.is_written(found.node) && (whole || copies);
      break;
    }
    match.nodes.push_back(found.node);
    match.num_held += pool_.is_held(found.node) ? 1 : 0;
  }
  return match;
}

int32_t PrefixCache::acquire(const CacheSequence& sequence, PrefixMatch match, BlockTable& table) {
  pool_.expire_retentions();
  const int32_t num_blocks = ceil_div(count(sequence.tokens), tokens_per_block_);
  table.blocks.reserve(num_blocks);
  table.nodes = std::move(match.nodes);
  table.num_written = count(table.nodes);
  // The whole path is held first, so that restoring one of its blocks cannot evict another.
  pool_.hold(table.nodes);
  pool_.restore(table.nodes);
  for (const NodeId node : table.nodes) {
    retain(sequence, table, count(table.blocks));
    table.blocks.push_back(pool_.block(node));
  }
  const int32_t num_reused =
      (table.num_written * tokens_per_block_) + reuse_partial_block(sequence, table);
  while (count(table.blocks) < num_blocks) {
    table.blocks.push_back(pool_.take_block());
  }
  if (sequence.shares) {
    share_context(sequence, table);
  }
  return num_reused;
}

BlockMatch PrefixCache::partial_match(const CacheSequence& sequence,
                                      const std::vector<NodeId>& path) const {
  const int32_t left = num_reusable(sequence) - (count(path) * tokens_per_block_);
  if (!config_.enable_partial_reuse || sequence.whole_blocks_only || left <= 0) {
    return {};
  }
  const BlockMatch found = pool_.tree().closest(next_key(sequence, path));
  if (found.num_tokens == 0 || !pool_.is_written(found.node)) {
    return {};
  }
  return {found.node, std::min(found.num_tokens, left)};
}

bool PrefixCache::can_take_over(const BlockMatch& match) const {
  // Taking over loses the rest of the block, and its priority, which a user asked to retain.
  return pool_.is_on_device(match.node) && !pool_.is_held(match.node) &&
         pool_.tree().is_leaf(match.node) &&
         pool_.priority(match.node) <= kDefaultRetentionPriority;
}

/// May add the block that follows the table's nodes. Returns the tokens that it brings.
int32_t PrefixCache::reuse_partial_block(const CacheSequence& sequence, BlockTable& table) {
  BlockMatch found = partial_match(sequence, table.nodes);
  if (found.num_tokens > 0 && can_take_over(found)) {
    pool_.hold({&found.node, 1});
    table.blocks.push_back(pool_.detach(found.node));
    return found.num_tokens;
  }
  if (found.num_tokens == 0 || !config_.copy_on_partial_reuse) {
    return 0;
  }
  table.blocks.push_back(pool_.take_block());
  // Making room for the copy may have evicted its source.
  found = partial_match(sequence, table.nodes);
  if (found.num_tokens > 0) {
    pool_.copy_out(found.node, table.blocks.back());
  }
  return found.num_tokens;
}

void PrefixCache::share_context(const CacheSequence& sequence, BlockTable& table) {
  const int32_t num_shared = sequence.shares_last_block && config_.enable_partial_reuse
                                 ? count(table.blocks)
                                 : count(sequence.tokens) / tokens_per_block_;
  if (count(table.nodes) == num_shared) {
    return;
  }
  // If the tree has the first block already, this sequence's own stays private until its release.
  const BlockKey first = next_key(sequence, table.nodes);
  if (pool_.tree().closest(first).num_tokens == count(first.tokens)) {
    return;
  }
  while (count(table.nodes) < num_shared) {
    attach_next(sequence, next_key(sequence, table.nodes), table);
  }
}

void PrefixCache::attach_next(const CacheSequence& sequence, const BlockKey& key,
                              BlockTable& table) {
  const int32_t index = count(table.nodes);
  table.nodes.push_back(pool_.attach(key, table.blocks[index]));
  retain(sequence, table, index);
}

void PrefixCache::retain(const CacheSequence& sequence, const BlockTable& table, int32_t index) {
  if (sequence.retention == nullptr) {
    return;
  }
  const int32_t start = index * tokens_per_block_;
  if (const auto retention =
          sequence.retention->of_block(start, start + tokens_per_block_, sequence.prompt_len)) {
    pool_.retain(table.nodes[index], *retention);
  }
}

void PrefixCache::append(BlockTable& table) {
  pool_.expire_retentions();
  table.blocks.push_back(pool_.take_block());
}

void PrefixCache::mark_written(BlockTable& table, int32_t num_tokens) {
  const int32_t first = table.num_written;
  int32_t end = first;
  while (end < count(table.nodes) &&
         (end * tokens_per_block_) + pool_.tree().num_tokens(table.nodes[end]) <= num_tokens) {
    ++end;
  }
  pool_.mark_written(std::span(table.nodes).subspan(first, end - first));
  table.num_written = end;
}

void PrefixCache::release(const CacheSequence& written, BlockTable& table) {
  // Unwritten blocks must not be found, and a shared last block may have grown since.
  while (!table.nodes.empty() &&
         (count(table.nodes) > table.num_written ||
          pool_.tree().num_tokens(table.nodes.back()) < tokens_per_block_)) {
    pool_.detach(table.nodes.back());
    table.nodes.pop_back();
  }
  table.num_written = count(table.nodes);
  const bool keep = written.shares && config_.enable_block_reuse;
  if (keep) {
    store(written, table);
  }
  for (const int32_t block : std::span(table.blocks).subspan(table.nodes.size())) {
    pool_.free_block(block);
  }
  pool_.release(table.nodes, keep);
  table = {};
}

/// Extends the table's nodes over its written private blocks, and keeps one copy of each.
void PrefixCache::store(const CacheSequence& written, BlockTable& table) {
  const int32_t num_blocks = config_.enable_partial_reuse
                                 ? ceil_div(count(written.tokens), tokens_per_block_)
                                 : count(written.tokens) / tokens_per_block_;
  for (int32_t index = count(table.nodes); index < num_blocks; ++index) {
    const BlockKey key = next_key(written, table.nodes);
    const BlockMatch twin = pool_.tree().closest(key);
    if (twin.num_tokens < count(key.tokens)) {
      attach_next(written, key, table);
      continue;
    }
    if (twin.num_tokens < tokens_per_block_ || !pool_.is_written(twin.node)) {
      break;
    }
    pool_.hold({&twin.node, 1});
    if (pool_.is_on_device(twin.node)) {
      pool_.free_block(table.blocks[index]);
    } else {
      pool_.move_to_device(twin.node, table.blocks[index]);
    }
    table.nodes.push_back(twin.node);
    ++table.num_written;
    retain(written, table, index);
  }
  mark_written(table, count(written.tokens));
}

}  // namespace twinllm
