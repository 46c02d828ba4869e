#include "batch_manager/capacity_scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace twinllm {

CapacityScheduler::CapacityScheduler(std::shared_ptr<KVCacheManager> cache,
                                     CapacitySchedulerPolicy policy)
    : cache_(std::move(cache)), policy_(policy) {}

CapacityScheduler::~CapacityScheduler() {
  for (const auto& [key, request] : waiting_) {
    request->finish_reason_ = FinishReason::kCancelled;
    request->scheduler_ = nullptr;
  }
  for (const RequestPtr& request : running_) {
    request->finish_reason_ = FinishReason::kCancelled;
  }
  release_finished();
}

CapacityScheduler::QueueKey CapacityScheduler::key_of(const LlmRequest& request) {
  return {-request.options().priority, request.arrival_};
}

void CapacityScheduler::add_request(const RequestPtr& request) {
  cache_->accept(*request);
  request->arrival_ = next_arrival_++;
  waiting_.emplace_hint(waiting_.end(), key_of(*request), request);
  request->scheduler_ = this;
}

bool CapacityScheduler::finish_request(const RequestPtr& request, FinishReason reason) {
  require(reason != FinishReason::kNotFinished, "NOT_FINISHED is no reason to finish a request");
  if (request->is_finished()) {
    return false;
  }
  require(request->scheduler_ == this, "request ", request->request_id(),
          " was not added to this scheduler");
  request->finish_reason_ = reason;
  if (request->seq_slot() >= 0) {
    return !release_finished().empty();
  }
  request->scheduler_ = nullptr;
  waiting_.erase(key_of(*request));
  return true;
}

bool CapacityScheduler::end_pull(const RequestPtr& request, bool written) {
  request->pull_ = LlmRequest::Pull::kNone;
  if (written) {
    cache_->advance(*request, request->prompt_len() - request->position());
  }
  return request->is_finished() && !release_finished().empty();
}

RequestList CapacityScheduler::schedule() {
  RequestList paused;
  awaits_commit_ = false;
  grow_running(paused);
  if (!waiting_.empty() && paused.empty() && !awaits_commit_) {
    admit_waiting();
  }
  return paused;
}

void CapacityScheduler::grow_running(RequestList& paused) {
  for (size_t index = 0; index < running_.size();) {
    LlmRequest& request = *running_[index];
    if (!request.is_generating() || cache_->try_grow(request)) {
      ++index;
      continue;
    }
    // A commit may free blocks, and a paused request needs all its tokens to be recomputed.
    awaits_commit_ = std::ranges::any_of(
        running_, [](const RequestPtr& other) { return other->num_steps_in_flight() > 0; });
    if (awaits_commit_) {
      return;
    }
    paused.push_back(pause_last());
  }
}

RequestPtr CapacityScheduler::pause_last() {
  // There is always one: the request that needs the room is not pulling.
  const auto last = std::find_if_not(running_.rbegin(), running_.rend(),
                                     [](const RequestPtr& other) { return other->is_pulling(); });
  RequestPtr request = *last;
  waiting_.emplace(key_of(*request), request);
  cache_->remove_sequence(*request);
  ++request->num_pauses_;
  running_.erase(std::next(last).base());
  return request;
}

void CapacityScheduler::admit_waiting() {
  const bool is_static = policy_ == CapacitySchedulerPolicy::kStaticBatch;
  const auto is_past_context = [](const RequestPtr& request) {
    return request->context_remaining_length() == 0;
  };
  int32_t num_slots = cache_->num_free_slots();
  if (num_slots == 0 || (is_static && std::ranges::any_of(running_, is_past_context))) {
    return;
  }
  // In a static batch, a request that waited for its prefix would miss the batch.
  AdmissionTerms terms{.worst_case = policy_ != CapacitySchedulerPolicy::kMaxUtilization,
                       .wait_for_prefix = !is_static};
  const auto reserve_for = [&](const RequestPtr& request) {
    terms.reserved_blocks +=
        terms.worst_case ? cache_->remaining_blocks_to_completion(*request) : 0;
  };
  std::ranges::for_each(running_, reserve_for);

  // A request that waits for its prefix keeps a slot free, which also bounds this walk.
  for (auto next = waiting_.begin(); next != waiting_.end() && num_slots > 0; --num_slots) {
    const Admission admission = cache_->try_add_sequence(next->second, terms);
    if (admission == Admission::kNoRoom) {
      return;
    }
    if (admission == Admission::kPrefixPending) {
      ++next;
      continue;
    }
    reserve_for(next->second);
    if (next->second->pull_ == LlmRequest::Pull::kExpected) {
      next->second->pull_ = LlmRequest::Pull::kUnderWay;
      new_pulls_.push_back(next->second);
    }
    running_.push_back(std::move(next->second));
    next = waiting_.erase(next);
  }
}

RequestList CapacityScheduler::release_finished() {
  RequestList released;
  for (RequestPtr& request : running_) {
    if (request->is_finished() && request->num_steps_in_flight() == 0 && !request->is_pulling()) {
      cache_->remove_sequence(*request);
      request->scheduler_ = nullptr;
      released.push_back(std::move(request));
    }
  }
  std::erase(running_, nullptr);
  return released;
}

}  // namespace twinllm
