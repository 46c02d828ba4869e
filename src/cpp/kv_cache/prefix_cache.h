#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kv_cache/block_pool.h"
#include "kv_cache/block_table.h"
#include "kv_cache/kv_cache_config.h"

namespace twinllm {

/// A sequence as the cache is told of it.
struct CacheSequence {
  std::span<const int32_t> tokens;
  int32_t prompt_len = 0;
  std::string salt;
  /// May be null.
  const KvCacheRetentionConfig* retention = nullptr;
  /// It may take others' blocks.
  bool reuses = false;
  /// It takes no part of a block, since all of that block would be overwritten.
  bool whole_blocks_only = false;
  /// Others may take its whole blocks while it runs, and its unfinished last block too.
  bool shares = false;
  bool shares_last_block = false;
};

/// The whole blocks that a sequence can reuse.
struct PrefixMatch {
  std::vector<NodeId> nodes;
  /// Those that a sequence holds already, and so cost no free block.
  int32_t num_held = 0;
  /// The match would be longer after a running sequence has computed its context.
  bool pending = false;
};

/// The rules of reuse: which blocks a sequence finds, and which it leaves for others.
///
/// A context goes into the tree when it is admitted, before it is computed. That is how a later
/// sequence learns that its prefix is on the way.
class PrefixCache {
 public:
  PrefixCache(const PoolShape& shape, const KvCacheConfig& config,
              std::shared_ptr<KVCacheEventManager> events);

  [[nodiscard]] PrefixMatch match(const CacheSequence& sequence) const;
  /// Fills an empty table with blocks for all tokens, and returns how many tokens are reused.
  /// The match must be fresh, and enough blocks free.
  int32_t acquire(const CacheSequence& sequence, PrefixMatch match, BlockTable& table);
  /// Adds a private block. One must be free.
  void append(BlockTable& table);
  /// The sequence's first `num_tokens` are written, or will be before any later step.
  void mark_written(BlockTable& table, int32_t num_tokens);
  /// Empties the table. The tokens of `written` stay cached.
  void release(const CacheSequence& written, BlockTable& table);

  [[nodiscard]] int32_t num_free() const { return pool_.num_free(); }
  BlockCopies take_copies() { return pool_.take_copies(); }
  [[nodiscard]] const BlockPool& pool() const { return pool_; }

 private:
  /// The key of the block that follows `path`.
  [[nodiscard]] BlockKey next_key(const CacheSequence& sequence,
                                  const std::vector<NodeId>& path) const;
  [[nodiscard]] BlockMatch partial_match(const CacheSequence& sequence,
                                         const std::vector<NodeId>& path) const;
  [[nodiscard]] bool can_take_over(const BlockMatch& match) const;
  int32_t reuse_partial_block(const CacheSequence& sequence, BlockTable& table);
  void share_context(const CacheSequence& sequence, BlockTable& table);
  void store(const CacheSequence& written, BlockTable& table);
  void attach_next(const CacheSequence& sequence, const BlockKey& key, BlockTable& table);
  void retain(const CacheSequence& sequence, const BlockTable& table, int32_t index);

  BlockPool pool_;
  int32_t tokens_per_block_;
  KvCacheConfig config_;
};

}  // namespace twinllm
