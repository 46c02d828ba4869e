#pragma once

#include <bit>
#include <cstdint>

namespace twinllm::kernels::cuda {

/// Divides numbers from 0 to 2**31 - 1 in two instructions, where `/` takes twenty.
class Divisor {
 public:
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + std::bit_width(value - 1U)),
        inverse_(((uint64_t{1} << shift_) + value - 1) / value) {}

  __device__ int value() const { return value_; }
  __device__ int quotient(uint32_t number) const { return uint64_t{number} * inverse_ >> shift_; }
  __device__ int remainder(uint32_t number) const { return number - quotient(number) * value_; }

 private:
  int value_;
  int shift_;
  uint32_t inverse_;
};

}  // namespace twinllm::kernels::cuda
