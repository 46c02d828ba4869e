#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batch_manager/micro_batch_scheduler.h"
#include "executor/executor_config.h"
#include "executor/graph_table.h"
#include "executor/inbox.h"
#include "executor/iteration_stats.h"
#include "executor/job_table.h"
#include "executor/kv_pool.h"
#include "executor/outbox.h"
#include "executor/step_buffers.h"
#include "executor/step_description.h"

namespace twinllm {

/// All that the step loop shares with other threads.
struct Channels {
  explicit Channels(int32_t max_stats) : stats(max_stats) {}

  Inbox inbox;
  Outbox outbox;
  StatsLog stats;
};

/// Plans, launches and commits steps, with up to `overlap_depth` in flight. One thread at a time.
class StepLoop {
 public:
  StepLoop(const ModelConfig& model, const ExecutorConfig& config, const SharedTensor& kv_pool,
           const std::shared_ptr<KVCacheManager>& cache,
           std::shared_ptr<CacheTransceiver> transceiver, Channels& channels);

  /// Runs until a step needs the caller, the inbox says stop, there is no work at or after
  /// `idle_deadline`, or `slice_end` has passed.
  LoopExit run(Clock::time_point idle_deadline, Clock::time_point slice_end);
  /// Refuses words that do not describe a step that this rank can replay.
  [[nodiscard]] StepDescription read_description(std::span<const int32_t> words) const;
  /// Opens the step that rank 0 has described. It takes the place of `run` on the other ranks.
  std::shared_ptr<Step> replay(const StepDescription& description);
  /// Refuses anything but the step that was opened last.
  void require_open(const Step& step) const;
  void require_no_open_step() const;
  /// Launches the open step's graph. Returns its logits if the caller must sample them.
  std::optional<TensorView> launch_graph();
  /// The caller has queued the open step's work.
  void finish_step();
  /// Waits for the device, so that graphs and memory can be freed.
  void drain() noexcept;

  [[nodiscard]] int32_t max_logit_rows() const { return largest_.num_logit_rows; }
  /// The largest first, so that later captures fit in the memory of earlier ones. None on a CPU.
  [[nodiscard]] std::vector<StepBucket> graph_buckets() const;
  /// Queues on `stream` the upload of a step that is all padding, and returns that step.
  std::shared_ptr<Step> capture_step(const StepBucket& bucket, StreamHandle stream);
  void add_graph(const StepBucket& bucket, runtime::gpu::GraphHandle graph,
                 const TensorView& logits);

 private:
  /// A step from its planning to its commit.
  struct Flight {
    explicit Flight(Device device) : done(device) {}

    std::shared_ptr<ScheduledBatch> batch;
    LogitRows rows;
    /// For each row, the index of its sequence in the batch.
    std::vector<int32_t> row_sequences;
    std::span<const SampledToken> results;
    std::vector<LogitsRow> rows_to_process;
    runtime::CudaEvent done;
    Clock::time_point planned_at;
    IterationStats stats;
  };

  Flight& flight(int64_t iter) { return flights_[iter % 2]; }
  bool wait_for_work(Clock::time_point deadline);
  bool has_room_in_flight();
  bool launch_next();
  void open_step(const Graph& graph);
  std::shared_ptr<ScheduledBatch> schedule();
  void plan_rows(Flight& step) const;
  Graph& graph_of(const StepBucket& bucket);
  void commit();
  void read_tokens(const Flight& step);
  void update_occupancy();
  void publish_occupancy();

  Channels& channels_;
  int32_t vocab_size_;
  int32_t depth_;
  bool has_other_ranks_;
  AttentionShape pool_shape_;
  StepBucket largest_;
  std::shared_ptr<CapacityScheduler> capacity_;
  MicroBatchScheduler micro_batch_;
  JobTable jobs_;
  KvPool pool_;
  StepBuffers buffers_;
  GraphTable graphs_;

  std::array<Flight, 2> flights_;
  int64_t num_planned_ = 0;
  int64_t num_committed_ = 0;
  std::shared_ptr<Step> open_step_;
  std::vector<int32_t> tokens_;
  int32_t num_paused_ = 0;
  Clock::time_point committed_at_;
  Clock::time_point pulls_started_at_;
  IterationStats stats_;
};

}  // namespace twinllm
