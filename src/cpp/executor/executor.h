#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/model_config.h"
#include "executor/executor_config.h"
#include "executor/iteration_stats.h"
#include "executor/outbox.h"
#include "executor/request.h"
#include "executor/step.h"

namespace twinllm {

class CacheTransceiver;
class KVCacheEventManager;

/// Serves requests over a KV pool. It has no thread of its own: a caller lends it one through
/// `next_step`, and runs the model whenever that returns a step. Every method is safe from any
/// thread, and none holds a lock while it lets go of the pool.
class Executor {
 public:
  /// Context-only and generation-only requests need a `transceiver`, which the shutdown closes.
  Executor(const ModelConfig& model, const ExecutorConfig& config, const SharedTensor& kv_pool,
           std::shared_ptr<CacheTransceiver> transceiver = nullptr);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// Queues all of the requests, or refuses the first bad one by its index and queues none.
  std::vector<uint64_t> enqueue_requests(std::span<const Request* const> requests);
  [[nodiscard]] bool can_enqueue_requests() const;
  /// Does nothing for a request that has ended. `discard` drops its responses.
  void cancel_request(uint64_t id, std::optional<int32_t> sample, bool discard);
  std::vector<Response> await_responses(WantedIds ids, std::chrono::nanoseconds timeout);
  [[nodiscard]] int64_t get_num_responses_ready(std::optional<uint64_t> id) const;

  std::vector<IterationStats> get_latest_iteration_stats();
  /// The last step's statistics, with the occupancy as it is now.
  [[nodiscard]] IterationStats get_current_stats() const;
  /// Null if events are off.
  [[nodiscard]] std::shared_ptr<KVCacheEventManager> get_kv_cache_event_manager() const;
  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<CacheTransceiver> get_cache_transceiver() const;

  /// Steps until a step needs the caller, the executor stops, there is no work at or after
  /// `idle_deadline`, or `slice` has passed.
  LoopExit next_step(std::chrono::steady_clock::time_point idle_deadline,
                     std::chrono::nanoseconds slice);
  /// Takes the place of `next_step` on every rank but 0, whose `Step::description` it is given.
  std::shared_ptr<Step> replay_step(std::span<const int32_t> description);
  /// Takes the place of the model, once, for a step that has a graph. Returns the graph's logits if
  /// they are still to be sampled. Does nothing once the executor has stopped.
  std::optional<TensorView> launch_graph(const Step& step);
  /// The step's work, sampling included, is queued. Does nothing once the executor has stopped.
  void finish_step(const Step& step);

  [[nodiscard]] int32_t max_logit_rows();
  [[nodiscard]] std::vector<StepBucket> graph_buckets();
  std::shared_ptr<Step> capture_step(const StepBucket& bucket, StreamHandle stream);
  /// The graph, and the memory in which it leaves `logits`, must live until the executor has
  /// stopped.
  void add_graph(const StepBucket& bucket, void* graph, const TensorView& logits);

  /// Drops all requests, waits for the device and frees the memory. Later calls throw.
  void shutdown();
  /// The same, and waiting and later calls name `message` as the cause.
  void fail(const std::string& message);

 private:
  struct State;

  [[nodiscard]] bool is_forked() const;
  /// Refuses a forked child, where the locks and the device are not usable.
  [[nodiscard]] State& state() const;
  void stop(const std::string& cause);
  template <typename Action>
  void fail_on_error(std::unique_lock<std::mutex>& lock, const Action& action);

  pid_t process_;
  std::unique_ptr<State> state_;
};

}  // namespace twinllm
