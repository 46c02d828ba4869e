#include "bindings_common/api.h"
#include "kv_cache/events.h"

namespace twinllm::bindings {
namespace {

void bind_event_data(Module& m) {
  ValueClass<KVCacheCreatedData>(m, "KVCacheCreatedData", "The first event of a cache.")
      .field("num_blocks_per_cache_level", &KVCacheCreatedData::num_blocks_per_cache_level,
             "The blocks of the device, then those of the host.");
  ValueClass<KVCacheStoredBlockData>(m, "KVCacheStoredBlockData", "A block that can be reused.")
      .field("block_hash", &KVCacheStoredBlockData::block_hash,
             "Names the block in later events. It covers the salt and all tokens up to its last.")
      .field("tokens", &KVCacheStoredBlockData::tokens, "The block's own tokens.")
      .field("cache_level", &KVCacheStoredBlockData::cache_level, "0 on the device, 1 on the host.")
      .field("priority", &KVCacheStoredBlockData::priority, "Its retention priority.");
  ValueClass<KVCacheStoredData>(m, "KVCacheStoredData", "A chain of blocks became reusable.")
      .field("parent_hash", &KVCacheStoredData::parent_hash,
             "The block before the first, or None at the start of a sequence.")
      .field("blocks", &KVCacheStoredData::blocks, "Each is the parent of the next.");
  ValueClass<KVCacheRemovedData>(m, "KVCacheRemovedData", "Blocks left the cache.")
      .field("block_hashes", &KVCacheRemovedData::block_hashes, "Children come before parents.");
  ValueClass<KVCacheEventDiffInt>(m, "KVCacheEventDiffInt", "A change of a number.")
      .field("old_value", &KVCacheEventDiffInt::old_value, "Before the change.")
      .field("new_value", &KVCacheEventDiffInt::new_value, "After the change.");
  ValueClass<KVCacheUpdatedData>(m, "KVCacheUpdatedData", "A block's level or priority changed.")
      .field("block_hash", &KVCacheUpdatedData::block_hash, "The block.")
      .field("cache_level", &KVCacheUpdatedData::cache_level, "None if it did not move.")
      .field("priority", &KVCacheUpdatedData::priority, "None if it kept its priority.");
}

std::vector<KVCacheEvent> get_latest_events(KVCacheEventManager& events,
                                            std::optional<std::chrono::nanoseconds> timeout) {
  wait_interruptibly(timeout, [&](auto slice) { return events.wait_for(slice); });
  return events.get_latest_events();
}

void bind(Module& m) {
  bind_event_data(m);
  ValueClass<KVCacheEvent>(m, "KVCacheEvent", "A change of what the KV cache holds.")
      .field("event_id", &KVCacheEvent::event_id,
             "Counts from 0. A gap means that events were dropped.")
      .field("data", &KVCacheEvent::data, "What happened.");
  HandleClass<KVCacheEventManager>(m, "KVCacheEventManager", "A bounded queue of a cache's events.")
      .method("get_latest_events", get_latest_events,
              "Takes all events, oldest first. Waits up to `timeout` for the first, or without "
              "a limit if it is None, but not once the cache is gone.",
              {arg("timeout", std::nullopt)});
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
