#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/attention_plan.h"
#include "base/error.h"
#include "base/sampling_plan.h"
#include "base/tensor_view.h"
#include "executor/step_bucket.h"

namespace twinllm {

/// A row of a step's logits that its request wants to edit before a token is sampled from it.
struct LogitsRow {
  int32_t row = 0;
  uint64_t request_id = 0;
  int32_t sample = 0;
  std::vector<int32_t> output_token_ids;

  bool operator==(const LogitsRow&) const = default;
};

/// The inputs of one forward pass, on the pool's device. It never changes once it is handed out.
struct Step {
  StepBucket bucket;
  SharedTensor input_ids;  // int32 [bucket.num_tokens]
  SharedTensor positions;  // int32 [bucket.num_tokens]
  /// int32 [bucket.num_logit_rows]: the tokens whose logits are needed.
  SharedTensor logit_rows;
  AttentionPlan attention;
  SamplingPlan sampling;
  std::vector<LogitsRow> rows_to_process;
  /// On rank 0 of several: the words of the `StepDescription` that the others must replay.
  std::vector<int32_t> description;
  /// The caller launches the graph in place of running the model.
  bool has_graph = false;

  void require_current() const {
    require_state(!attention.lease.expired(), "this step is over, and its memory serves another");
  }
};

/// Why the step loop gave its thread back. With neither, the executor has stopped or is idle.
struct LoopExit {
  /// The caller must run this step.
  std::shared_ptr<Step> step;
  /// The caller's time slice is over, and it should call again.
  bool interrupted = false;
};

}  // namespace twinllm
