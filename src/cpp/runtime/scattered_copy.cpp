#include "runtime/scattered_copy.h"

namespace twinllm::runtime {

bool is_made_of_blocks(const TensorView& tensor) {
  return tensor.ndim > 0 && tensor.is_contiguous(1) &&
         (tensor.shape[0] <= 1 || tensor.strides[0] >= tensor.numel() / tensor.shape[0]);
}

ScatteredCopy between_blocks(const TensorView& from, const TensorView& to,
                             std::span<const BlockMove> moves) {
  return {.to = to.as<std::byte>(),
          .from = from.as<std::byte>(),
          .block_bytes = from.numel() / from.shape[0] * size_of(from.dtype),
          .to_stride = to.strides[0] * size_of(to.dtype),
          .from_stride = from.strides[0] * size_of(from.dtype),
          .moves = moves,
          .within_device = from.device.is_cuda() && to.device.is_cuda()};
}

void copy_scattered(const CudaStream& stream, const ScatteredCopy& copy) {
  if (stream.device().is_cuda() && copy.moves.size() > 1 &&
      gpu::try_copy_scattered(stream.device(), stream.handle(), copy)) {
    return;
  }
  for (const BlockMove& move : copy.moves) {
    stream.copy(copy.to_block(move), copy.from_block(move), copy.block_bytes);
  }
}

}  // namespace twinllm::runtime
