#pragma once

#include <cstdint>
#include <vector>

namespace twinllm {

/// A node of the prefix tree. Unlike a block id, it stays the same when the block is offloaded.
using NodeId = int32_t;

/// The device blocks of one sequence, in order.
struct BlockTable {
  std::vector<int32_t> blocks;
  /// The nodes of the leading blocks, which others can find. The later blocks are private.
  std::vector<NodeId> nodes;
  /// The leading nodes whose keys and values are written. This sequence alone holds the others.
  int32_t num_written = 0;
};

}  // namespace twinllm
