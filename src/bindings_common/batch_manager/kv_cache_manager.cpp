#include "batch_manager/kv_cache_manager.h"

#include "bindings_common/api.h"
#include "kv_cache/events.h"

namespace twinllm::bindings {
namespace {

void bind_copies(Module& m) {
  Enum<BlockCopyKind>(m, "BlockCopyKind", "The pools that a copy reads and writes.")
      .member("DEVICE_TO_DEVICE", BlockCopyKind::kDeviceToDevice)
      .member("DEVICE_TO_HOST", BlockCopyKind::kDeviceToHost)
      .member("HOST_TO_DEVICE", BlockCopyKind::kHostToDevice);
  ValueClass<BlockCopy>(m, "BlockCopy", "An order to copy one whole block.")
      .required_field("kind", &BlockCopy::kind, "The pools that it reads and writes.")
      .required_field("source", &BlockCopy::source, "The block to read.")
      .required_field("destination", &BlockCopy::destination, "The block to write.");
  ValueClass<BlockCopies>(m, "BlockCopies",
                          "The copies due before a step: `early` in order, then `late` in order.")
      .field("early", &BlockCopies::early,
             "Transfers that may run beside the steps in flight, after the copies of those steps.")
      .field("late", &BlockCopies::late, "Copies that must follow the steps in flight.");
}

std::shared_ptr<KVCacheManager> make_cache(int32_t num_blocks, int32_t tokens_per_block,
                                           int32_t max_num_sequences, int32_t max_seq_len,
                                           const std::optional<KvCacheConfig>& config,
                                           KVCacheType type, int64_t bytes_per_block) {
  return std::make_shared<KVCacheManager>(
      KvCacheShape{num_blocks, tokens_per_block, max_num_sequences, max_seq_len, bytes_per_block,
                   type},
      config.value_or(KvCacheConfig{}));
}

/// A scheduler makes these calls itself, and would be misled by anyone else's.
template <void (KVCacheManager::*Call)(LlmRequest&)>
void on_unscheduled(KVCacheManager& cache, LlmRequest& request) {
  request.require_unscheduled();
  (cache.*Call)(request);
}

template <int32_t KvCacheShape::* Size>
int32_t size_of_cache(const KVCacheManager& cache) {
  return cache.shape().*Size;
}

std::vector<int32_t> get_cache_block_ids(const KVCacheManager& cache, const LlmRequest& request) {
  cache.require_sequence(request);
  return {request.blocks().begin(), request.blocks().end()};
}

void bind(Module& m) {
  bind_copies(m);
  const KvCacheShape defaults;
  HandleClass<KVCacheManager>(
      m, "KVCacheManager",
      "Gives requests their slots and KV blocks. It deals in block ids; the caller owns the "
      "memory. `bytes_per_block` turns the config's `host_cache_size` into blocks.")
      .constructor(make_cache,
                   {"num_blocks", arg("tokens_per_block", defaults.tokens_per_block),
                    arg("max_num_sequences", defaults.max_num_sequences),
                    arg("max_seq_len", defaults.max_seq_len), arg("kv_cache_config", std::nullopt),
                    arg("kv_cache_type", defaults.kv_cache_type),
                    arg("bytes_per_block", defaults.bytes_per_block)})
      .property("max_num_blocks", size_of_cache<&KvCacheShape::num_blocks>,
                "The blocks on the device.")
      .property("tokens_per_block", size_of_cache<&KvCacheShape::tokens_per_block>,
                "The size of a block.")
      .property("num_host_blocks", &KVCacheManager::num_host_blocks, "The blocks on the host.")
      .property("num_free_blocks", &KVCacheManager::num_free_blocks,
                "Device blocks that no request holds, empty or cached.")
      .method("add_sequence", &KVCacheManager::add_sequence,
              "Gives a request a slot and the blocks of its prompt, and returns how many tokens "
              "it reuses. Raises MemoryError if too few blocks are free.",
              {"request"})
      .method("store_context_blocks", on_unscheduled<&KVCacheManager::store_context_blocks>,
              "Declares the prompt's keys and values written, so that others may reuse them.",
              {"request"})
      .method("add_token", on_unscheduled<&KVCacheManager::add_token>,
              "Makes room for the keys and values of one generated token, which the next step "
              "must write. Raises MemoryError if no block is free.",
              {"request"})
      .method("remove_sequence", on_unscheduled<&KVCacheManager::remove_sequence>,
              "Frees a request's slot and blocks. What was written stays cached.", {"request"})
      .method("take_copies", &KVCacheManager::take_copies,
              "The copies ordered since the last call. A scheduled batch brings its own.")
      .method("get_cache_block_ids", get_cache_block_ids, "A running request's block table.",
              {"request"})
      .method("get_kv_cache_stats", &KVCacheManager::stats, "The state of the pool.")
      .method(
          "get_kv_cache_event_manager",
          [](const KVCacheManager& cache) {
            return cache.event_manager() ? std::optional(cache.event_manager()) : std::nullopt;
          },
          "None unless the config has an `event_buffer_max_size`.")
      .method("snapshot", &KVCacheManager::snapshot,
              "Every reusable block, parents first, to rebuild a mirror after lost events.");
}

const Registration kRegistration("batch_manager", bind);

}  // namespace
}  // namespace twinllm::bindings
