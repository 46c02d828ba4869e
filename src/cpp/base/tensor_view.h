#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>

#include "base/data_type.h"
#include "base/device.h"

namespace twinllm {

/// Memory that someone else owns, seen as a strided array.
struct TensorView {
  static constexpr int kMaxDims = 6;

  void* data = nullptr;
  DataType dtype = DataType::kFloat;
  Device device;
  /// The stream that the owner's framework is using on `device`; work on the view is queued there.
  StreamHandle stream = nullptr;
  bool read_only = false;
  int ndim = 0;
  std::array<int64_t, kMaxDims> shape{};
  std::array<int64_t, kMaxDims> strides{};  // In elements.

  static TensorView contiguous(void* data, DataType dtype, Device device,
                               std::initializer_list<int64_t> shape);

  template <typename T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
  [[nodiscard]] int64_t numel() const;
  /// Whether dimensions `first_dim` and later are laid out without gaps.
  [[nodiscard]] bool is_contiguous(int first_dim = 0) const;
};

/// A view together with whatever keeps its memory alive. Python takes it through DLPack.
struct SharedTensor {
  TensorView view;
  std::shared_ptr<void> owner;
};

/// Writes, for example, `bfloat16[4, 128] on cuda:0`.
std::ostream& operator<<(std::ostream& out, const TensorView& tensor);

/// Checks the tensor arguments of one operation. Errors name the operation and the argument.
class TensorChecker {
 public:
  /// Stands for a dimension of any size.
  static constexpr int64_t kAny = -1;

  TensorChecker(const char* operation, Device device) : operation_(operation), device_(device) {}

  /// Requires the device, type and shape, and no gaps except between the slices of dimension 0.
  void input(const char* name, const TensorView& tensor, DataType dtype,
             std::initializer_list<int64_t> shape) const;
  /// As `input`; the tensor must also be writable, and its slices must not overlap.
  void output(const char* name, const TensorView& tensor, DataType dtype,
              std::initializer_list<int64_t> shape) const;
  /// Requires float32, float16 or bfloat16.
  void floating(const char* name, const TensorView& tensor) const;

 private:
  const char* operation_;
  Device device_;
};

}  // namespace twinllm
