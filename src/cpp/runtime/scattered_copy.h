#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/cuda_stream.h"

namespace twinllm::runtime {

/// The positions of one block in two arrays of blocks.
struct BlockMove {
  int32_t source = 0;
  int32_t destination = 0;
};

/// Blocks that move in no particular order, so none may write what another reads or writes.
struct ScatteredCopy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t block_bytes = 0;
  std::span<const BlockMove> moves;
  /// Both arrays are in the memory of the stream's own device.
  bool within_device = false;

  [[nodiscard]] std::byte* to_block(const BlockMove& move) const {
    return to + (move.destination * block_bytes);
  }
  [[nodiscard]] const std::byte* from_block(const BlockMove& move) const {
    return from + (move.source * block_bytes);
  }
};

/// Queues all blocks at nearly the cost of one plain copy of their size.
void copy_scattered(const CudaStream& stream, const ScatteredCopy& copy);

namespace gpu {
/// False, with nothing queued, if this CUDA has no faster way than one copy for each block.
bool try_copy_scattered(Device device, StreamHandle stream, const ScatteredCopy& copy);
}  // namespace gpu

}  // namespace twinllm::runtime
