#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/tensor_view.h"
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
  /// From the start of one block to that of the next, in bytes.
  int64_t to_stride = 0;
  int64_t from_stride = 0;
  std::span<const BlockMove> moves;
  /// Both arrays are in the memory of the stream's own device.
  bool within_device = false;

  [[nodiscard]] std::byte* to_block(const BlockMove& move) const {
    return to + (move.destination * to_stride);
  }
  [[nodiscard]] const std::byte* from_block(const BlockMove& move) const {
    return from + (move.source * from_stride);
  }
};

/// Whether `tensor[i]` is contiguous for each `i`, and none overlaps another.
bool is_made_of_blocks(const TensorView& tensor);

/// The copy between two such tensors, whose blocks are of one size.
ScatteredCopy between_blocks(const TensorView& from, const TensorView& to,
                             std::span<const BlockMove> moves);

/// Queues all blocks at nearly the cost of one plain copy of their size.
void copy_scattered(const CudaStream& stream, const ScatteredCopy& copy);

namespace gpu {
/// False, with nothing queued, if this CUDA has no faster way than one copy for each block.
bool try_copy_scattered(Device device, StreamHandle stream, const ScatteredCopy& copy);
}  // namespace gpu

}  // namespace twinllm::runtime
