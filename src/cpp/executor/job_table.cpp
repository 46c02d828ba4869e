#include "executor/job_table.h"

namespace twinllm {

bool JobTable::apply(Orders orders) {
  for (std::unique_ptr<Job>& job : orders.jobs) {
    const uint64_t id = job->id();
    if (const auto deadline = job->deadline()) {
      deadlines_.emplace(*deadline, id);
    }
    for (const RequestPtr& sample : job->samples()) {
      capacity_->add_request(sample);
    }
    jobs_.emplace(id, std::move(job));
  }
  for (const Cancellation& cancellation : orders.cancellations) {
    cancel(cancellation);
  }
  return end_overdue() || !orders.jobs.empty() || !orders.cancellations.empty();
}

void JobTable::cancel(const Cancellation& cancellation) {
  const auto entry = jobs_.find(cancellation.request_id);
  if (entry == jobs_.end()) {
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

void JobTable::release(const Sample& sample) {
  Job& job = *sample.job;
  job.release_sample();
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
