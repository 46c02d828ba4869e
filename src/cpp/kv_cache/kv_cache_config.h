#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace twinllm {

inline constexpr int32_t kMaxRetentionPriority = 100;
inline constexpr int32_t kDefaultRetentionPriority = 35;

struct KvCacheConfig {
  /// Lets a request reuse the blocks of others. Only a paged cache has blocks to share.
  bool enable_block_reuse = true;
  /// Uses no more of the pool than these tokens need.
  std::optional<int64_t> max_tokens;
  /// Bytes of host memory for evicted blocks.
  int64_t host_cache_size = 0;
  /// An evicted block of lower priority is dropped and not moved to the host.
  int32_t secondary_offload_min_priority = 30;
  /// The most events kept between two reads. 0 turns events off.
  int32_t event_buffer_max_size = 0;
  /// Reuses the matching start of a block too.
  bool enable_partial_reuse = true;
  /// Copies a partly matching block that cannot be taken over.
  bool copy_on_partial_reuse = true;

  bool operator==(const KvCacheConfig&) const = default;
  void validate() const;
};

/// How hard the cache holds on to a block that no request uses.
struct Retention {
  int32_t priority = kDefaultRetentionPriority;
  /// Counted from the block's last use. The priority then returns to the default.
  std::optional<std::chrono::milliseconds> duration;
};

/// The retention of the prompt tokens from `token_start` up to, and without, `token_end`.
struct TokenRangeRetentionConfig {
  int32_t token_start = 0;
  /// Empty for the end of the prompt.
  std::optional<int32_t> token_end;
  int32_t priority = kDefaultRetentionPriority;
  std::optional<std::chrono::milliseconds> duration_ms;

  bool operator==(const TokenRangeRetentionConfig&) const = default;
  void validate() const;
};

struct KvCacheRetentionConfig {
  std::vector<TokenRangeRetentionConfig> token_range_retention_configs;
  /// For blocks that hold generated tokens only.
  int32_t decode_retention_priority = kDefaultRetentionPriority;
  std::optional<std::chrono::milliseconds> decode_duration_ms;

  bool operator==(const KvCacheRetentionConfig&) const = default;
  void validate() const;

  /// For the block of tokens [start, end): the highest of the ranges that touch it, if any does.
  [[nodiscard]] std::optional<Retention> of_block(int32_t start, int32_t end,
                                                  int32_t prompt_len) const;
};

struct KvCacheStats {
  int32_t max_num_blocks = 0;
  /// Blocks that no request holds, empty or cached.
  int32_t free_num_blocks = 0;
  int32_t used_num_blocks = 0;
  int32_t tokens_per_block = 0;
  /// Blocks given to requests so far, shared or not.
  int64_t alloc_total_blocks = 0;
  /// Those of them that began empty.
  int64_t alloc_new_blocks = 0;
  /// Prompt blocks that were found in the cache, whole or in part, and those that were not.
  int64_t reused_blocks = 0;
  int64_t missed_blocks = 0;
  double cache_hit_rate = 0;

  bool operator==(const KvCacheStats&) const = default;
  void validate() const;
};

}  // namespace twinllm
