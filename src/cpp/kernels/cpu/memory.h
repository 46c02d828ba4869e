#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "base/tensor_view.h"

namespace twinllm::kernels::cpu {

/// Slice `index` of dimension 0, from its element `offset` on.
inline std::byte* row_of(const TensorView& tensor, int64_t index, int64_t offset = 0) {
  return tensor.as<std::byte>() + (index * tensor.strides[0] + offset) * size_of(tensor.dtype);
}

/// Memory that starts on a cache line and is kept from one call to the next.
class Scratch {
 public:
  /// At least `bytes` bytes of unspecified content, until the next call.
  std::byte* reserve(int64_t bytes) {
    if (bytes > capacity_) {
      data_.reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
      capacity_ = bytes;
    }
    return data_.get();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};

  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace twinllm::kernels::cpu
