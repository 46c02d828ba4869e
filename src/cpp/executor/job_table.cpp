#include "executor/job_table.h"

#include <algorithm>

namespace twinllm {

JobTable::JobTable(std::shared_ptr<CapacityScheduler> capacity,
                   std::shared_ptr<CacheTransceiver> transceiver)
    : capacity_(std::move(capacity)) {
  if (transceiver) {
    hand_over_.emplace(std::move(transceiver), capacity_);
  }
}

bool JobTable::apply(Orders orders) {
  for (std::unique_ptr<Job>& job : orders.jobs) {
    const uint64_t id = job->id();
    if (const auto deadline = job->deadline()) {
      deadlines_.emplace(*deadline, id);
    }
    for (const RequestPtr& sample : job->samples()) {
      if (sample->is_finished()) {  // Its first token came with a ticket, and was its last.
        release(Sample::of(sample));
      } else {
        capacity_->add_request(sample);
      }
    }
    jobs_.emplace(id, std::move(job));
  }
  for (const Cancellation& cancellation : orders.cancellations) {
    cancel(cancellation);
  }
  const bool any_overdue = end_overdue();
  return (hand_over_ && end_transfers(*hand_over_)) || any_overdue || !orders.jobs.empty() ||
         !orders.cancellations.empty();
}

Clock::time_point JobTable::next_deadline() const {
  return std::min(deadlines_.empty() ? Clock::time_point::max() : deadlines_.begin()->first,
                  hand_over_ ? hand_over_->transceiver().next_expiry() : Clock::time_point::max());
}

bool JobTable::end_transfers(HandOver& hand_over) {
  const TransferNews news = hand_over.transceiver().take_news();
  hand_over.end_holds(news.ended_holds);
  for (const PullOutcome& outcome : news.ended_pulls) {
    end_pull(outcome);
  }
  return !news.ended_holds.empty() || !news.ended_pulls.empty();
}

void JobTable::end_pull(const PullOutcome& outcome) {
  Job& job = *jobs_.at(outcome.request_id);
  job.metrics().kv_cache_transfer_time = outcome.duration;
  const RequestPtr& puller = *std::ranges::find_if(job.samples(), &LlmRequest::is_pulling);
  if (outcome.error && !puller->is_finished()) {
    job.set_error(*outcome.error);
    for (const RequestPtr& sample : job.samples()) {
      finish(sample, FinishReason::kCancelled);
    }
  }
  if (capacity_->end_pull(puller, !outcome.error)) {
    release(Sample::of(puller));
  }
}

void JobTable::cancel(const Cancellation& cancellation) {
  const auto entry = jobs_.find(cancellation.request_id);
  if (entry == jobs_.end()) {
    // Its final response had not been read, so nobody had its ticket.
    if (hand_over_ && !cancellation.sample) {
      hand_over_->transceiver().cancel_hold(cancellation.request_id);
    }
    return;
  }
  std::span samples(entry->second->samples());
  if (cancellation.sample) {
    samples = samples.subspan(*cancellation.sample, 1);
  }
  for (const RequestPtr& sample : samples) {
    finish(sample, FinishReason::kCancelled);
  }
}

bool JobTable::end_overdue() {
  bool ended = false;
  while (!deadlines_.empty() && deadlines_.begin()->first <= Clock::now()) {
    for (const RequestPtr& sample : jobs_.at(deadlines_.begin()->second)->samples()) {
      finish(sample, FinishReason::kTimedOut);
    }
    deadlines_.erase(deadlines_.begin());
    ended = true;
  }
  return ended;
}

void JobTable::finish(const RequestPtr& sample, FinishReason reason) {
  if (hand_over_ && sample->is_pulling()) {
    hand_over_->transceiver().cancel_pull(sample->request_id());
  }
  if (!sample->is_finished() && capacity_->finish_request(sample, reason)) {
    release(Sample::of(sample));
  }
}

void JobTable::add_token(Sample& sample, const SampledToken& token) {
  Job& job = *sample.job;
  job.add_token(sample, token);
  // A last token waits for the release, so that it arrives in the final response.
  if (job.is_streaming() && !sample.is_finished()) {
    mark_changed(job);
  }
}

void JobTable::release(Sample& sample) {
  Job& job = *sample.job;
  job.release_sample(sample);
  if (hand_over_) {
    hand_over_->release(sample);
  }
  if (job.is_done() || job.is_streaming()) {
    mark_changed(job);
  }
}

void JobTable::mark_changed(Job& job) {
  if (job.mark_changed()) {
    changed_.push_back(&job);
  }
}

void JobTable::report(Outbox& outbox) {
  for (Job* job : changed_) {
    responses_.push_back(job->take_response());
    if (job->is_done()) {
      const uint64_t id = job->id();
      if (const auto deadline = job->deadline()) {
        deadlines_.erase({*deadline, id});
      }
      jobs_.erase(id);
    }
  }
  changed_.clear();
  outbox.post(responses_);
}

}  // namespace twinllm
