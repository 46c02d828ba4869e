#include "runtime/scattered_copy.h"

namespace twinllm::runtime {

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
