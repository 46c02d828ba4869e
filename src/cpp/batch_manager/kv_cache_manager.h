#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/model_config.h"
#include "batch_manager/llm_request.h"
#include "kv_cache/block_copy.h"
#include "kv_cache/kv_cache_config.h"

namespace twinllm {

class PrefixCache;
class KVCacheEventManager;
struct CacheSequence;
struct KVCacheStoredData;

struct KvCacheShape {
  int32_t num_blocks = 0;
  /// At least `max_seq_len` in a continuous cache.
  int32_t tokens_per_block = 16;
  /// The number of slots.
  int32_t max_num_sequences = 256;
  /// The most tokens, prompt and output together, in one sequence.
  int32_t max_seq_len = 2048;
  /// Turns `host_cache_size` into blocks, and is needed for nothing else.
  int64_t bytes_per_block = 0;
  KVCacheType kv_cache_type = KVCacheType::kPaged;

  void validate() const;
};

enum class Admission : uint8_t {
  kAdmitted,
  kNoRoom,
  /// A running request is about to compute a part of the prompt.
  kPrefixPending,
};

/// What a scheduler asks of an admission, beyond room for the context.
struct AdmissionTerms {
  /// Free blocks that are promised to others.
  int64_t reserved_blocks = 0;
  /// There must be room for the request's whole output too.
  bool worst_case = false;
  bool wait_for_prefix = false;
};

/// Gives requests their slots and blocks. It deals in integers: the caller owns the memory and
/// carries out `take_copies` before each step. Not safe from several threads, unless noted.
class KVCacheManager {
 public:
  explicit KVCacheManager(const KvCacheShape& shape, const KvCacheConfig& config = {});
  KVCacheManager(const KVCacheManager&) = delete;
  KVCacheManager& operator=(const KVCacheManager&) = delete;
  ~KVCacheManager();

  /// Returns `max_new_tokens`, lowered to what the context limit and the pool allow. Refuses,
  /// with both sizes, a prompt that could never run. Safe from any thread.
  [[nodiscard]] int32_t check_request(int64_t prompt_len, int32_t max_new_tokens) const;
  /// Applies `check_request` to a request that no scheduler or cache has.
  void accept(LlmRequest& request) const;

  /// Gives an accepted request a slot and the blocks of its context, and sets its position to the
  /// tokens that it reuses. Nothing changes unless it is admitted.
  Admission try_add_sequence(const RequestPtr& request, const AdmissionTerms& terms);
  /// The same, for a caller with no scheduler. Returns the tokens reused, or throws OutOfMemory.
  int32_t add_sequence(const RequestPtr& request);
  /// Makes room for the token at the request's position. False if no block is free.
  bool try_grow(LlmRequest& request) { return has_room(request) || try_add_block(request); }
  /// Moves the position past tokens that the next step computes. Later steps may reuse them.
  void advance(LlmRequest& request, int32_t num_tokens) {
    request.position_ += num_tokens;
    if (request.table_.num_written < std::ssize(request.table_.nodes)) {
      mark_written(request);
    }
  }
  /// For a caller with no scheduler: advances past the rest of the context.
  void store_context_blocks(LlmRequest& request);
  /// For a caller with no scheduler: grows and advances by one token, or throws OutOfMemory.
  void add_token(LlmRequest& request);
  /// Frees the slot and the blocks. What is written, and known, stays cached.
  void remove_sequence(LlmRequest& request);
  /// Frees the blocks of a removed request that `keeps_blocks`.
  void release_kept_blocks(LlmRequest& request);
  /// The copies ordered since the last call.
  BlockCopies take_copies();

  /// Refuses a request that holds no slot here.
  void require_sequence(const LlmRequest& request) const;
  [[nodiscard]] bool has_room(const LlmRequest& request) const {
    return request.position() < std::ssize(request.blocks()) * shape_.tokens_per_block;
  }
  /// The blocks that a running request may still ask for.
  [[nodiscard]] int32_t remaining_blocks_to_completion(const LlmRequest& request) const;
  [[nodiscard]] int32_t num_free_slots() const { return static_cast<int32_t>(free_slots_.size()); }
  [[nodiscard]] int32_t num_free_blocks() const;
  /// The size of the host pool that copy orders refer to. Safe from any thread.
  [[nodiscard]] int32_t num_host_blocks() const { return num_host_blocks_; }
  /// With `num_blocks` lowered to the config's `max_tokens`. Safe from any thread.
  [[nodiscard]] const KvCacheShape& shape() const { return shape_; }
  [[nodiscard]] KvCacheStats stats() const;
  /// Null if events are off. Safe from any thread.
  [[nodiscard]] const std::shared_ptr<KVCacheEventManager>& event_manager() const {
    return event_manager_;
  }
  /// Every reusable block, parents first, as events would have told of it. Needs events.
  [[nodiscard]] std::vector<KVCacheStoredData> snapshot() const;

 private:
  bool try_add_block(LlmRequest& request);
  void mark_written(LlmRequest& request);
  void count_reuse(LlmRequest& request);
  [[nodiscard]] int32_t blocks_for(int32_t num_tokens) const;
  [[nodiscard]] CacheSequence describe(const LlmRequest& request, int32_t num_tokens) const;

  KvCacheShape shape_;
  bool reuse_;
  int32_t num_host_blocks_ = 0;
  std::shared_ptr<KVCacheEventManager> event_manager_;
  std::unique_ptr<PrefixCache> cache_;
  RequestList slots_;
  std::vector<int32_t> free_slots_;
  int64_t reused_blocks_ = 0;
  int64_t missed_blocks_ = 0;
  int64_t grown_blocks_ = 0;
};

}  // namespace twinllm
