#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

namespace twinllm {

/// The first event. Level 0 is the device and level 1 the host.
struct KVCacheCreatedData {
  std::vector<int32_t> num_blocks_per_cache_level;

  bool operator==(const KVCacheCreatedData&) const = default;
};

struct KVCacheStoredBlockData {
  /// Names the block in later events. It covers the salt and every token up to the block's last.
  uint64_t block_hash = 0;
  std::vector<int32_t> tokens;
  int32_t cache_level = 0;
  int32_t priority = 0;

  bool operator==(const KVCacheStoredBlockData&) const = default;
};

/// A chain of blocks became reusable. The first follows `parent_hash`, or starts a sequence.
struct KVCacheStoredData {
  std::optional<uint64_t> parent_hash;
  std::vector<KVCacheStoredBlockData> blocks;

  bool operator==(const KVCacheStoredData&) const = default;
};

struct KVCacheRemovedData {
  std::vector<uint64_t> block_hashes;

  bool operator==(const KVCacheRemovedData&) const = default;
};

struct KVCacheEventDiffInt {
  int32_t old_value = 0;
  int32_t new_value = 0;

  bool operator==(const KVCacheEventDiffInt&) const = default;
};

struct KVCacheUpdatedData {
  uint64_t block_hash = 0;
  std::optional<KVCacheEventDiffInt> cache_level;
  std::optional<KVCacheEventDiffInt> priority;

  bool operator==(const KVCacheUpdatedData&) const = default;
};

using KVCacheEventData =
    std::variant<KVCacheCreatedData, KVCacheStoredData, KVCacheRemovedData, KVCacheUpdatedData>;

struct KVCacheEvent {
  /// Counts from 0. A gap means that events were dropped.
  int64_t event_id = 0;
  KVCacheEventData data;

  bool operator==(const KVCacheEvent&) const = default;
};

/// A bounded queue of a cache's events. It is safe from any thread and may outlive the cache.
class KVCacheEventManager {
 public:
  explicit KVCacheEventManager(int32_t max_size) : max_size_(max_size) {}

  /// Drops the oldest event if the queue is full. Removals in a row become one event.
  void push(KVCacheEventData data);
  /// Ends every wait, now and later: the cache is gone.
  void close();

  /// True once there is an event or the cache is gone, false if `timeout` passed first.
  bool wait_for(std::chrono::nanoseconds timeout);
  /// Takes every event, without waiting.
  std::vector<KVCacheEvent> get_latest_events();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<KVCacheEvent> events_;
  size_t max_size_;
  int64_t next_id_ = 0;
  bool closed_ = false;
};

}  // namespace twinllm
