#include "base/world_config.h"

#include "base/error.h"

namespace twinllm {

void WorldConfig::validate() const {
  require(tensor_parallelism >= 1, "tensor_parallelism must be at least 1, got ",
          tensor_parallelism);
  require(gpus_per_node >= 1, "gpus_per_node must be at least 1, got ", gpus_per_node);
  require(rank >= 0 && rank < size(), "rank must be from 0 to ", size() - 1, ", got ", rank);
}

}  // namespace twinllm
