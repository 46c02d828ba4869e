#pragma once

#include <optional>

#include "kernels/cuda/values.cuh"
#include "kernels/cuda_launch.cuh"

namespace twinllm::kernels::cuda {

/// A matrix with gaps between its rows, as a kernel takes it.
template <typename T>
struct Rows {
  T* data;
  int64_t stride;

  explicit Rows(const TensorView& tensor) : data(tensor.as<T>()), stride(tensor.strides[0]) {}
  __device__ T* operator[](int64_t row) const { return data + row * stride; }
};

/// The data of a tensor that may be absent.
template <typename T>
const T* data_or_null(const std::optional<TensorView>& tensor) {
  return tensor ? tensor->as<const T>() : nullptr;
}

/// Calls `function.operator()<T, kWidth>()`, where `kWidth` elements are 16 bytes if `aligned`.
template <typename Function>
void dispatch_width(DataType dtype, bool aligned, Function&& function) {
  dispatch_floating(dtype, [&]<typename T>() {
    if (aligned) {
      function.template operator()<T, 16 / sizeof(T)>();
    } else {
      function.template operator()<T, 1>();
    }
  });
}

}  // namespace twinllm::kernels::cuda
