#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/attention_planner.h"
#include "base/sampling_planner.h"
#include "batch_manager/micro_batch_scheduler.h"
#include "executor/step.h"
#include "runtime/cuda_stream.h"

namespace twinllm {

/// The rows of logits that a step needs: for each, a token of the step and what to do with it.
struct LogitRows {
  std::vector<int32_t> tokens;
  std::vector<SamplingRow> sampling;
  /// The caller edits some of them before they are sampled.
  bool are_processed = false;

  void add(int32_t token, const SamplingRow& row) {
    tokens.push_back(token);
    sampling.push_back(row);
  }
  void clear() {
    tokens.clear();
    sampling.clear();
  }
};

/// Turns a scheduled batch into what a model and the sampler read on the device. A step calls
/// `analyze`, picks a bucket that holds the result and calls `write`. It then launches the
/// bucket's graph, or calls `upload` and runs the model on `view`.
///
/// Steps take turns at two staging buffers, so a step must have ended on the device before the
/// second one after it is written.
class StepBuffers {
 public:
  /// `largest` holds every step.
  StepBuffers(const AttentionShape& shape, int32_t vocab_size, const StepBucket& largest,
              const runtime::CudaStream& stream);

  /// Returns the step's exact size. The arguments must not change until `write`.
  StepBucket analyze(const ScheduledBatch& batch, const LogitRows& rows);
  /// The same for a step that another rank scheduled. Its input ids are zeros.
  StepBucket analyze(std::span<const SequenceBlocks> sequences, const LogitRows& rows);
  /// Those of the analyzed step.
  [[nodiscard]] const std::vector<SequenceBlocks>& sequences() const { return sequences_; }
  /// False if the analyzed step's rows are processed, or their lists outgrow the fixed layout. A
  /// graph's sampler then passes over every row, and only the plan of `view` samples.
  [[nodiscard]] bool graph_can_sample() const { return graph_can_sample_; }
  /// Returns where the sampler will leave its results, which have a token of -1 until it has.
  std::span<const SampledToken> write(const StepBucket& bucket);
  /// Queues the kernel that brings the words of the last `write` to the device.
  void upload(const StepBucket& bucket, const runtime::CudaStream& stream);

  /// Lends out the device memory until `end_lease`, or until the next `write` or `view`.
  std::shared_ptr<Step> view(const StepBucket& bucket);
  /// Makes kernels refuse the plans of the last `view`, and waits for those that are reading them.
  void end_lease();

 private:
  struct Memory;

  StepBucket measure(const LogitRows& rows);
  void write_ids(int32_t* ids) const;
  int64_t write_inputs(const StepBucket& bucket, std::span<int32_t> words);
  int64_t write_sampling(const StepBucket& bucket, int32_t first_result);

  runtime::CudaStream stream_;
  StepBucket largest_;
  AttentionPlanner attention_;
  SamplingPlanner sampling_;
  int64_t max_list_words_;
  std::shared_ptr<Memory> memory_;

  /// Null for a step that another rank scheduled.
  const ScheduledBatch* batch_ = nullptr;
  const LogitRows* rows_ = nullptr;
  std::vector<SequenceBlocks> sequences_;
  bool graph_can_sample_ = true;
  /// Whether the step's tensors are in `Memory::model_inputs`.
  bool inputs_are_copied_ = false;
};

}  // namespace twinllm
