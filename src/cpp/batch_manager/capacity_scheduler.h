#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "batch_manager/kv_cache_manager.h"
#include "batch_manager/llm_request.h"
#include "batch_manager/scheduler_config.h"

namespace twinllm {

/// Decides which requests hold a slot and blocks. It keeps the waiting queue, so the cost of a
/// step depends on the running requests alone.
class CapacityScheduler {
 public:
  CapacityScheduler(std::shared_ptr<KVCacheManager> cache, CapacitySchedulerPolicy policy);
  CapacityScheduler(const CapacityScheduler&) = delete;
  CapacityScheduler& operator=(const CapacityScheduler&) = delete;
  /// Cancels the requests that are left.
  ~CapacityScheduler();

  /// Queues a new request, or refuses it as `KVCacheManager::check_request` does.
  void add_request(const RequestPtr& request);
  /// Ends a waiting or running request. It is released at once if it has no step in flight, and
  /// then the result is true; otherwise by the commit of its last step. A finished request is
  /// left as it is.
  bool finish_request(const RequestPtr& request, FinishReason reason);

  /// Gives generating requests room for one more token, then admits in order of priority and
  /// arrival. Returns the requests that it paused, which wait again. It never pauses while a
  /// step is in flight: the next batch is then empty, and the caller commits first.
  RequestList schedule();

  /// The requests whose pull has begun with their admission since the last call.
  RequestList take_new_pulls() { return std::exchange(new_pulls_, {}); }
  /// Lets a request go on from the end of its prompt. Unless its blocks are `written`, it must be
  /// finished. True if it was finished, and is now released.
  bool end_pull(const RequestPtr& request, bool written);

  /// In the order in which they started.
  [[nodiscard]] std::span<const RequestPtr> running() const { return running_; }
  [[nodiscard]] int64_t num_waiting() const { return std::ssize(waiting_); }
  [[nodiscard]] bool has_requests() const { return !running_.empty() || !waiting_.empty(); }
  [[nodiscard]] const std::shared_ptr<KVCacheManager>& cache() const { return cache_; }

 private:
  friend class MicroBatchScheduler;

  /// The negated priority, then the arrival.
  using QueueKey = std::pair<double, int64_t>;
  static QueueKey key_of(const LlmRequest& request);

  void grow_running(RequestList& paused);
  RequestPtr pause_last();
  void admit_waiting();
  /// Frees the slot and the blocks of each finished request that has no step in flight.
  RequestList release_finished();

  std::shared_ptr<KVCacheManager> cache_;
  CapacitySchedulerPolicy policy_;
  std::map<QueueKey, RequestPtr> waiting_;
  RequestList running_;
  RequestList new_pulls_;
  int64_t next_arrival_ = 0;
  /// Blocks ran out while a step was in flight.
  bool awaits_commit_ = false;
  bool has_micro_batch_scheduler_ = false;
};

}  // namespace twinllm
