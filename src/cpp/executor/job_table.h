#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "batch_manager/capacity_scheduler.h"
#include "executor/inbox.h"
#include "executor/job.h"
#include "executor/outbox.h"

namespace twinllm {

/// The jobs that the step loop has taken on, from their arrival to their final response.
class JobTable {
 public:
  explicit JobTable(std::shared_ptr<CapacityScheduler> capacity) : capacity_(std::move(capacity)) {}

  /// Queues the new jobs, and ends the cancelled and the overdue. False if nothing changed.
  bool apply(Orders orders);
  /// The commit of a step has appended `token` to the sample.
  void add_token(Sample& sample, const SampledToken& token);
  /// The sample has ended and given up its slot and blocks.
  void release(const Sample& sample);
  /// Posts a response for each job that has something to report, and drops the jobs that are done.
  void report(Outbox& outbox);

 private:
  void cancel(const Cancellation& cancellation);
  bool end_overdue();
  void finish(const RequestPtr& sample, FinishReason reason);
  void mark_changed(Job& job);

  std::shared_ptr<CapacityScheduler> capacity_;
  std::unordered_map<uint64_t, std::unique_ptr<Job>> jobs_;
  std::set<std::pair<Clock::time_point, uint64_t>> deadlines_;
  std::vector<Job*> changed_;
  std::vector<Response> responses_;
};

}  // namespace twinllm
