#pragma once

#include <ostream>

namespace twinllm {

/// The CPU, or one CUDA device.
struct Device {
  int cuda_index = -1;

  [[nodiscard]] bool is_cuda() const { return cuda_index >= 0; }
  bool operator==(const Device&) const = default;
};

/// A `cudaStream_t` that someone else owns. Null is the default stream.
using StreamHandle = void*;

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.cuda_index : out << "cpu";
}

}  // namespace twinllm
