#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "batch_manager/capacity_scheduler.h"
#include "batch_manager/llm_request.h"
#include "batch_manager/scheduler_config.h"
#include "kv_cache/block_copy.h"

namespace twinllm {

/// One request's share of a step: the tokens from `position` on. A generating request's token is
/// still in flight if `position` is not below the request's `num_tokens()`.
struct ScheduledSequence {
  RequestPtr request;
  int32_t position = 0;
  int32_t num_tokens = 0;
  /// The step samples a token from the last position.
  bool samples = false;
  /// The request's first step in its slot: it is new, or resumes after a pause.
  bool starts = false;
  /// Set by the commit: the sampled token was appended. False if the request had already ended.
  bool kept = false;
};

struct ScheduledBatch {
  /// Generating requests first, then chunks of contexts.
  std::vector<ScheduledSequence> sequences;
  int32_t num_generation_requests = 0;
  int32_t num_tokens = 0;
  /// The sequences that sample.
  int32_t num_samples = 0;
  /// To be carried out before the step.
  BlockCopies copies;
  /// The batch planned before it, if that was still in flight.
  std::weak_ptr<const ScheduledBatch> previous;
  /// Set by RuntimeBuffers. Copies that run twice or out of turn would overwrite live blocks.
  bool prepared = false;
  bool committed = false;
};

/// Shares each step's tokens among the running requests, and takes the sampled tokens back.
///
///   capacity.schedule();
///   batch = micro.schedule();     // run it; further steps may be planned before the commit
///   micro.commit(tokens);
class MicroBatchScheduler {
 public:
  /// A cache that keeps nothing between steps cannot chunk: `max_num_tokens` must then hold its
  /// longest prompt, `max_seq_len - 1`.
  MicroBatchScheduler(std::shared_ptr<CapacityScheduler> capacity, int32_t max_num_tokens,
                      ContextChunkingPolicy policy);
  MicroBatchScheduler(const MicroBatchScheduler&) = delete;
  MicroBatchScheduler& operator=(const MicroBatchScheduler&) = delete;
  /// Cancels the requests of steps in flight.
  ~MicroBatchScheduler();

  /// Plans a step, which the caller must run: later steps rely on its keys and values. Null if
  /// nothing can run before a commit or a new request. Contexts get at most `max_context_tokens`.
  std::shared_ptr<ScheduledBatch> schedule(int32_t max_context_tokens = INT32_MAX);
  /// Ends the oldest step in flight, with one token for each of its sequences that samples.
  /// Returns the requests that are now complete and released.
  RequestList commit(std::span<const int32_t> tokens);

  [[nodiscard]] int32_t num_steps_in_flight() const {
    return static_cast<int32_t>(in_flight_.size());
  }

 private:
  void add_contexts(ScheduledBatch& batch, std::span<const RequestPtr* const> contexts,
                    int32_t budget);
  void add(ScheduledBatch& batch, const RequestPtr& request, int32_t num_tokens);

  std::shared_ptr<CapacityScheduler> capacity_;
  int32_t max_num_tokens_;
  ContextChunkingPolicy policy_;
  std::deque<std::shared_ptr<ScheduledBatch>> in_flight_;
};

}  // namespace twinllm
