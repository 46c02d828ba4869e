#pragma once

#include <cstdint>

namespace twinllm {

/// The processes that share one model, and this process's place among them.
struct WorldConfig {
  int32_t tensor_parallelism = 1;
  int32_t rank = 0;
  int32_t gpus_per_node = 8;

  bool operator==(const WorldConfig&) const = default;
  void validate() const;

  [[nodiscard]] int32_t size() const { return tensor_parallelism; }
  [[nodiscard]] bool is_tensor_parallel() const { return tensor_parallelism > 1; }
  /// The index of this rank's GPU on its node.
  [[nodiscard]] int32_t device() const { return rank % gpus_per_node; }
};

}  // namespace twinllm
