#include "runtime/scattered_copy.h"

namespace twinllm::runtime::gpu {

bool try_copy_scattered(Device, StreamHandle, const ScatteredCopy&) {
  return false;
}

}  // namespace twinllm::runtime::gpu
