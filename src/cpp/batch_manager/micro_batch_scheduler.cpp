#include "batch_manager/micro_batch_scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace twinllm {
namespace {

// Each of these turns the tokens that contexts want into the tokens that they get.

void share_in_order(std::vector<int32_t>& chunks, int32_t budget, bool may_cut) {
  for (int32_t& chunk : chunks) {
    if (chunk > budget) {
      chunk = may_cut ? budget : 0;
      budget = chunk;
    }
    budget -= chunk;
  }
}

/// Goes from the shortest context up, so that what one leaves of its share goes to the longer.
void share_equally(std::vector<int32_t>& chunks, int32_t budget) {
  // With fewer tokens than contexts the oldest get one each, so that none of them starves.
  chunks.resize(std::min<size_t>(chunks.size(), budget));
  std::vector<int32_t> order(chunks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t index) { return std::pair(chunks[index], index); });
  auto num_left = std::ssize(chunks);
  for (const int32_t index : order) {
    chunks[index] = std::min(chunks[index], static_cast<int32_t>(budget / num_left--));
    budget -= chunks[index];
  }
}

}  // namespace

MicroBatchScheduler::MicroBatchScheduler(std::shared_ptr<CapacityScheduler> capacity,
                                         int32_t max_num_tokens, ContextChunkingPolicy policy)
    : capacity_(std::move(capacity)), max_num_tokens_(max_num_tokens), policy_(policy) {
  require(max_num_tokens >= 1, "max_num_tokens must be at least 1, got ", max_num_tokens);
  const KvCacheShape& shape = capacity_->cache()->shape();
  require(shape.kv_cache_type != KVCacheType::kDisabled || max_num_tokens >= shape.max_seq_len - 1,
          "the KV cache is disabled, so one step must hold the longest prompt: max_num_tokens must "
          "be at least ",
          shape.max_seq_len - 1, ", got ", max_num_tokens);
  require_state(!capacity_->has_micro_batch_scheduler_,
                "this CapacityScheduler already has a MicroBatchScheduler");
  capacity_->has_micro_batch_scheduler_ = true;
}

MicroBatchScheduler::~MicroBatchScheduler() {
  for (const auto& batch : in_flight_) {
    for (const ScheduledSequence& sequence : batch->sequences) {
      if (!sequence.request->is_finished()) {
        sequence.request->finish_reason_ = FinishReason::kCancelled;
      }
    }
  }
  // The commits drop these tokens, since their requests have ended.
  while (!in_flight_.empty()) {
    commit(std::vector<int32_t>(in_flight_.front()->num_samples));
  }
  capacity_->has_micro_batch_scheduler_ = false;
}

std::shared_ptr<ScheduledBatch> MicroBatchScheduler::schedule(int32_t max_context_tokens) {
  if (capacity_->awaits_commit_ || capacity_->running().empty()) {
    return nullptr;
  }
  KVCacheManager& cache = *capacity_->cache();
  auto batch = std::make_shared<ScheduledBatch>();
  batch->sequences.reserve(capacity_->running().size());
  std::vector<const RequestPtr*> contexts;
  for (const RequestPtr& request : capacity_->running()) {
    if (request->context_remaining_length() > 0) {
      if (!request->is_pulling()) {
        contexts.push_back(&request);
      }
    } else if (request->is_generating() && batch->num_tokens < max_num_tokens_ &&
               cache.has_room(*request)) {
      add(*batch, request, 1);
    }
  }
  batch->num_generation_requests = batch->num_tokens;
  add_contexts(*batch, contexts, std::min(max_context_tokens, max_num_tokens_ - batch->num_tokens));
  if (batch->sequences.empty()) {
    return nullptr;
  }
  batch->copies = cache.take_copies();
  if (!in_flight_.empty()) {
    batch->previous = in_flight_.back();
  }
  in_flight_.push_back(batch);
  return batch;
}

void MicroBatchScheduler::add_contexts(ScheduledBatch& batch,
                                       std::span<const RequestPtr* const> contexts,
                                       int32_t budget) {
  std::vector<int32_t> chunks;
  chunks.reserve(contexts.size());
  for (const RequestPtr* request : contexts) {
    chunks.push_back((*request)->context_remaining_length());
  }
  const bool may_cut = capacity_->cache()->shape().kv_cache_type != KVCacheType::kDisabled;
  if (may_cut && policy_ == ContextChunkingPolicy::kEqualProgress) {
    share_equally(chunks, budget);
  } else {
    share_in_order(chunks, budget, may_cut);
  }
  for (size_t index = 0; index < chunks.size() && chunks[index] > 0; ++index) {
    add(batch, *contexts[index], chunks[index]);
  }
}

void MicroBatchScheduler::add(ScheduledBatch& batch, const RequestPtr& request,
                              int32_t num_tokens) {
  const bool samples = num_tokens >= request->context_remaining_length();
  const bool starts = !std::exchange(request->has_stepped_in_slot_, true);
  batch.sequences.push_back({request, request->position(), num_tokens, samples, starts});
  batch.num_tokens += num_tokens;
  batch.num_samples += samples ? 1 : 0;
  ++request->num_steps_in_flight_;
  capacity_->cache()->advance(*request, num_tokens);
}

RequestList MicroBatchScheduler::commit(std::span<const int32_t> tokens) {
  require_state(!in_flight_.empty(), "no step is in flight; call schedule first");
  ScheduledBatch& batch = *in_flight_.front();
  require(std::ssize(tokens) == batch.num_samples, "the oldest step in flight samples ",
          batch.num_samples, " tokens, got ", tokens.size());
  bool any_finished = false;
  auto token = tokens.begin();
  for (ScheduledSequence& sequence : batch.sequences) {
    LlmRequest& request = *sequence.request;
    --request.num_steps_in_flight_;
    sequence.kept = sequence.samples && !request.is_finished();
    if (sequence.kept) {
      request.add_new_token(*token);
    }
    token += sequence.samples ? 1 : 0;
    any_finished = any_finished || request.is_finished();
  }
  batch.committed = true;
  in_flight_.pop_front();
  return any_finished ? capacity_->release_finished() : RequestList{};
}

}  // namespace twinllm
