#include "batch_manager/kv_cache_manager.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "kv_cache/events.h"
#include "kv_cache/prefix_cache.h"

namespace twinllm {
namespace {

// Far above any real pool. They bound the bookkeeping to about 2 GB, and keep sums in int32.
constexpr int64_t kMaxBlocks = 1U << 24U;
constexpr int64_t kMaxPoolTokens = 1U << 28U;
constexpr int64_t kMaxSequences = 1U << 20U;

void check_count(const char* name, int64_t value, int64_t limit) {
  require(value >= 1 && value <= limit, name, " must be from 1 to ", limit, ", got ", value);
}

int32_t count_host_blocks(const KvCacheShape& shape, const KvCacheConfig& config) {
  if (config.host_cache_size == 0) {
    return 0;
  }
  require(config.enable_block_reuse && shape.kv_cache_type == KVCacheType::kPaged,
          "host_cache_size keeps blocks for reuse, so it needs a paged cache with reuse enabled");
  require(shape.bytes_per_block > 0, "host_cache_size needs bytes_per_block");
  const int64_t blocks = config.host_cache_size / shape.bytes_per_block;
  require(blocks > 0, "host_cache_size is ", config.host_cache_size, " bytes but one block takes ",
          shape.bytes_per_block, "; raise it, or set it to 0");
  const int64_t limit = std::min(kMaxBlocks, kMaxPoolTokens / shape.tokens_per_block);
  require(blocks <= limit, "host_cache_size holds ", blocks, " blocks but the limit is ", limit);
  return static_cast<int32_t>(blocks);
}

}  // namespace

void KvCacheShape::validate() const {
  check_count("tokens_per_block", tokens_per_block, kMaxPoolTokens);
  check_count("num_blocks", num_blocks, std::min(kMaxBlocks, kMaxPoolTokens / tokens_per_block));
  check_count("max_num_sequences", max_num_sequences, kMaxSequences);
  require(max_seq_len >= 2, "max_seq_len must be at least 2, got ", max_seq_len);
  require(bytes_per_block >= 0, "bytes_per_block must not be negative, got ", bytes_per_block);
  require(kv_cache_type != KVCacheType::kContinuous || tokens_per_block >= max_seq_len,
          "a continuous cache keeps a sequence in one block, so tokens_per_block must be at least "
          "max_seq_len (",
          max_seq_len, "), got ", tokens_per_block);
}

KVCacheManager::KVCacheManager(const KvCacheShape& shape, const KvCacheConfig& config)
    : shape_(shape), reuse_(config.enable_block_reuse) {
  shape.validate();
  config.validate();
  if (config.max_tokens &&
      *config.max_tokens < int64_t{shape.num_blocks} * shape.tokens_per_block) {
    shape_.num_blocks = blocks_for(static_cast<int32_t>(*config.max_tokens));
  }
  num_host_blocks_ = count_host_blocks(shape_, config);
  if (config.event_buffer_max_size > 0) {
    event_manager_ = std::make_shared<KVCacheEventManager>(config.event_buffer_max_size);
  }
  const PoolShape pool{shape_.num_blocks, num_host_blocks_, shape.tokens_per_block,
                       shape.kv_cache_type == KVCacheType::kPaged};
  cache_ = std::make_unique<PrefixCache>(pool, config, event_manager_);
  slots_.resize(shape.max_num_sequences);
  free_slots_.resize(shape.max_num_sequences);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

KVCacheManager::~KVCacheManager() {
  for (const RequestPtr& request : slots_) {
    if (request) {
      request->table_ = {};
      request->leave_slot();
    }
  }
  if (event_manager_) {
    event_manager_->close();
  }
}

int32_t KVCacheManager::check_request(int64_t prompt_len, int32_t max_new_tokens) const {
  require(prompt_len < shape_.max_seq_len, "the prompt has ", prompt_len,
          " tokens but the context limit is ", shape_.max_seq_len,
          ", output included; shorten it or raise max_model_len");
  const int32_t needed = blocks_for(static_cast<int32_t>(prompt_len));
  require(needed <= shape_.num_blocks, "the prompt needs ", needed,
          " KV blocks but the pool holds ", shape_.num_blocks,
          "; raise num_kv_blocks or shorten it");
  require(shape_.kv_cache_type != KVCacheType::kDisabled || max_new_tokens == 1,
          "the KV cache is disabled, so a request may ask for 1 token, got ", max_new_tokens);
  const int64_t max_len =
      std::min(shape_.max_seq_len, (shape_.num_blocks * shape_.tokens_per_block) + 1);
  return static_cast<int32_t>(std::min<int64_t>(max_new_tokens, max_len - prompt_len));
}

CacheSequence KVCacheManager::describe(const LlmRequest& request, int32_t num_tokens) const {
  const LlmRequestOptions& options = request.options();
  const auto& parent = options.parent_request_id;
  const auto& retention = options.kv_cache_retention_config;
  const bool shares = shape_.kv_cache_type == KVCacheType::kPaged && (reuse_ || parent);
  // Prompt logprobs are complete once a token is generated, so a resumed request may reuse.
  const bool recomputes = options.skip_block_reuse && request.num_generated_tokens() == 0;
  return {
      .tokens = request.tokens().first(num_tokens),
      .prompt_len = request.prompt_len(),
      // With reuse off, a salt of their own lets the samples of one prompt find only each other.
      .salt = parent && !reuse_ ? std::to_string(*parent) + ':' + options.cache_salt
                                : options.cache_salt,
      .retention = retention ? &*retention : nullptr,
      .reuses = shares && !recomputes,
      .whole_blocks_only = request.pull_ == LlmRequest::Pull::kExpected,
      .shares = shares,
      .shares_last_block = parent.has_value(),
  };
}

Admission KVCacheManager::try_add_sequence(const RequestPtr& request, const AdmissionTerms& terms) {
  if (free_slots_.empty()) {
    return Admission::kNoRoom;
  }
  const CacheSequence sequence = describe(*request, request->num_tokens());
  PrefixMatch match = cache_->match(sequence);
  if (match.pending && terms.wait_for_prefix) {
    return Admission::kPrefixPending;
  }
  const int32_t length = terms.worst_case ? request->max_kv_len() : request->num_tokens();
  if (blocks_for(length) - match.num_held > num_free_blocks() - terms.reserved_blocks) {
    return Admission::kNoRoom;
  }
  request->context_len_ = request->num_tokens();
  request->position_ = cache_->acquire(sequence, std::move(match), request->table_);
  request->seq_slot_ = free_slots_.back();
  free_slots_.pop_back();
  slots_[request->seq_slot_] = request;
  count_reuse(*request);
  return Admission::kAdmitted;
}

void KVCacheManager::count_reuse(LlmRequest& request) {
  const int32_t reused = blocks_for(request.position());
  const int32_t missed = blocks_for(request.num_tokens()) - reused;
  reused_blocks_ += reused;
  missed_blocks_ += missed;
  if (request.num_pauses() == 0) {
    request.prepopulated_prompt_len_ = request.position();
    request.reused_blocks_ = reused;
    request.missed_blocks_ = missed;
  }
}

void KVCacheManager::accept(LlmRequest& request) const {
  request.require_unattached();
  // A request that comes with output needs room for that too.
  const int32_t num_generated = request.num_generated_tokens();
  request.max_new_tokens_ =
      num_generated + check_request(request.num_tokens(), request.max_new_tokens() - num_generated);
}

int32_t KVCacheManager::add_sequence(const RequestPtr& request) {
  accept(*request);
  require_state(!free_slots_.empty(), "all ", slots_.size(),
                " slots are taken; remove a sequence or raise max_num_sequences");
  if (try_add_sequence(request, {}) != Admission::kAdmitted) {
    fail<OutOfMemory>("request ", request->request_id(), " needs ",
                      blocks_for(request->num_tokens()), " KV blocks but ", num_free_blocks(),
                      " are free; remove a sequence first");
  }
  return request->position();
}

bool KVCacheManager::try_add_block(LlmRequest& request) {
  if (num_free_blocks() == 0) {
    return false;
  }
  cache_->append(request.table_);
  ++grown_blocks_;
  return true;
}

void KVCacheManager::mark_written(LlmRequest& request) {
  cache_->mark_written(request.table_, request.position());
}

void KVCacheManager::store_context_blocks(LlmRequest& request) {
  require_sequence(request);
  advance(request, request.context_remaining_length());
}

void KVCacheManager::add_token(LlmRequest& request) {
  require_sequence(request);
  require_state(request.context_remaining_length() == 0, "request ", request.request_id(),
                " has not computed its context; call store_context_blocks first");
  require_state(request.is_generating(), "request ", request.request_id(),
                " has reached its last token");
  if (!try_grow(request)) {
    fail<OutOfMemory>("request ", request.request_id(), " needs one more KV block but all ",
                      shape_.num_blocks, " are held; remove a sequence first");
  }
  advance(request, 1);
}

void KVCacheManager::remove_sequence(LlmRequest& request) {
  require_sequence(request);
  const int32_t slot = request.seq_slot();
  if (!request.keeps_blocks()) {
    cache_->release(describe(request, std::min(request.position(), request.num_tokens())),
                    request.table_);
  }
  request.leave_slot();
  free_slots_.push_back(slot);
  slots_[slot].reset();
}

void KVCacheManager::release_kept_blocks(LlmRequest& request) {
  cache_->release(describe(request, request.prompt_len()), request.table_);
}

BlockCopies KVCacheManager::take_copies() {
  return cache_->take_copies();
}

void KVCacheManager::require_sequence(const LlmRequest& request) const {
  const int32_t slot = request.seq_slot();
  require(slot >= 0 && slot < std::ssize(slots_) && slots_[slot].get() == &request, "request ",
          request.request_id(), " holds no blocks in this cache: it was never added, or removed");
}

int32_t KVCacheManager::remaining_blocks_to_completion(const LlmRequest& request) const {
  return request.is_finished()
             ? 0
             : blocks_for(request.max_kv_len()) - static_cast<int32_t>(request.blocks().size());
}

int32_t KVCacheManager::num_free_blocks() const {
  return cache_->num_free();
}

int32_t KVCacheManager::blocks_for(int32_t num_tokens) const {
  return static_cast<int32_t>(ceil_div<int64_t>(num_tokens, shape_.tokens_per_block));
}

KvCacheStats KVCacheManager::stats() const {
  const int64_t looked_up = reused_blocks_ + missed_blocks_;
  return {
      .max_num_blocks = shape_.num_blocks,
      .free_num_blocks = num_free_blocks(),
      .used_num_blocks = shape_.num_blocks - num_free_blocks(),
      .tokens_per_block = shape_.tokens_per_block,
      .alloc_total_blocks = looked_up + grown_blocks_,
      .alloc_new_blocks = missed_blocks_ + grown_blocks_,
      .reused_blocks = reused_blocks_,
      .missed_blocks = missed_blocks_,
      .cache_hit_rate = static_cast<double>(reused_blocks_) /
                        static_cast<double>(std::max<int64_t>(looked_up, 1)),
  };
}

std::vector<KVCacheStoredData> KVCacheManager::snapshot() const {
  require_state(event_manager_ != nullptr,
                "a snapshot names blocks as events do; set event_buffer_max_size above 0");
  return cache_->pool().snapshot();
}

}  // namespace twinllm
