#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "batch_manager/capacity_scheduler.h"
#include "executor/hand_over.h"
#include "executor/inbox.h"
#include "executor/job.h"
#include "executor/outbox.h"

namespace twinllm {

/// The jobs that the step loop has taken on, from their arrival to their final response.
class JobTable {
 public:
  /// `transceiver` may be null.
  JobTable(std::shared_ptr<CapacityScheduler> capacity,
           std::shared_ptr<CacheTransceiver> transceiver);

  /// Queues the new jobs, ends the cancelled and the overdue, and takes the transceiver's news.
  /// False if nothing changed.
  bool apply(Orders orders);
  /// When `apply` has something to do even without orders.
  [[nodiscard]] Clock::time_point next_deadline() const;
  /// Orders the pulls of the requests that were just admitted. False if there are none.
  bool start_pulls(KvPool& pool) { return hand_over_ && hand_over_->start_pulls(pool); }
  /// The commit of a step has appended `token` to the sample.
  void add_token(Sample& sample, const SampledToken& token);
  /// The sample has ended and given up its slot and blocks.
  void release(Sample& sample);
  /// Posts a response for each job that has something to report, and drops the jobs that are done.
  void report(Outbox& outbox);

 private:
  void cancel(const Cancellation& cancellation);
  bool end_overdue();
  bool end_transfers(HandOver& hand_over);
  void end_pull(const PullOutcome& outcome);
  void finish(const RequestPtr& sample, FinishReason reason);
  void mark_changed(Job& job);

  std::shared_ptr<CapacityScheduler> capacity_;
  std::optional<HandOver> hand_over_;
  std::unordered_map<uint64_t, std::unique_ptr<Job>> jobs_;
  std::set<std::pair<Clock::time_point, uint64_t>> deadlines_;
  std::vector<Job*> changed_;
  std::vector<Response> responses_;
};

}  // namespace twinllm
