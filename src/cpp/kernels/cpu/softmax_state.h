// What a block of queries has gathered from some keys, in a form that merges with what it gathers
// from others.
#pragma once

#include "kernels/cpu/dot_loops.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

/// A view of memory that starts on a vector.
class SoftmaxState {
 public:
  static int64_t bytes(int64_t rows, int64_t head_size) {
    return rows * (chunks_of(head_size, kLanes) + 2) * int64_t{sizeof(Floats)};
  }

  SoftmaxState(void* memory, int64_t rows, int64_t head_size)
      : data_(static_cast<Floats*>(memory)),
        rows_(rows),
        stride_(chunks_of(head_size, kLanes) + 2) {}

  /// The row's highest score, in every lane.
  [[nodiscard]] Floats& peak(int64_t row) const { return data_[row * stride_]; }
  /// The sums of the row's weights, lane by lane. The weight of the peak is 1.
  [[nodiscard]] Floats& total(int64_t row) const { return data_[row * stride_ + 1]; }
  /// The sum of the values times their weights.
  [[nodiscard]] Floats* output(int64_t row) const { return data_ + row * stride_ + 2; }
  /// From one row to the next, in vectors.
  [[nodiscard]] int64_t stride() const { return stride_; }

  void clear() const {
    __builtin_memset(data_, 0, rows_ * stride_ * sizeof(Floats));
    for (int64_t row = 0; row < rows_; ++row) {
      peak(row) = broadcast(-__FLT_MAX__);  // Finite, so that keys that are all masked add zeros.
    }
  }

  /// Where either has seen no key, the result has the bits of the other.
  [[gnu::noinline]] void merge(const SoftmaxState& later) const {
    for (int64_t row = 0; row < rows_; ++row) {
      const Floats highest = max(peak(row), later.peak(row));
      const Floats own_share = exp(peak(row) - highest);
      const Floats later_share = exp(later.peak(row) - highest);
      peak(row) = highest;
      for (int64_t i = row * stride_ + 1; i < (row + 1) * stride_; ++i) {
        data_[i] = fma(data_[i], own_share, later.data_[i] * later_share);
      }
    }
  }

 private:
  Floats* data_;
  int64_t rows_;
  int64_t stride_;
};

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
