#pragma once

#include <vector>

#include "base/tensor_view.h"
#include "executor/step_bucket.h"
#include "runtime/gpu.h"

namespace twinllm {

/// A bucket, and its CUDA graph if one was captured.
struct Graph {
  StepBucket bucket;
  runtime::gpu::GraphHandle handle = nullptr;
  /// Where the graph leaves its logits, until any graph is launched again.
  TensorView logits{};
};

/// The buckets that steps are padded to, and their graphs.
class GraphTable {
 public:
  /// With `pad_steps`, a step that gets no graph is padded to a bucket too.
  GraphTable(const StepBucket& largest, bool pad_steps);

  /// The cheapest graph that holds a step of `size`. It has no handle if there is no such graph.
  [[nodiscard]] Graph choose(const StepBucket& size) const;
  /// It has no handle if the bucket has no graph, or is not in the table.
  [[nodiscard]] Graph find(const StepBucket& bucket) const;
  /// Refuses a bucket that is not in the table.
  Graph& at(const StepBucket& bucket);
  [[nodiscard]] std::vector<StepBucket> largest_first() const;

 private:
  bool pad_steps_;
  /// The cheapest first.
  std::vector<Graph> graphs_;
};

}  // namespace twinllm
