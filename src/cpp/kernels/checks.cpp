#include "kernels/checks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/error.h"

namespace twinllm::kernels {
namespace {

/// The bytes of a tensor: runs of `width`, one every `pitch`, from `begin` up to `end`.
struct Footprint {
  explicit Footprint(const TensorView& tensor)
      : begin(reinterpret_cast<intptr_t>(tensor.data)),
        width(tensor.numel() / tensor.shape[0] * size_of(tensor.dtype)),
        pitch(tensor.strides[0] * size_of(tensor.dtype)),
        end(begin + (tensor.shape[0] - 1) * pitch + width) {}

  int64_t begin;
  int64_t width;
  int64_t pitch;
  int64_t end;
};

bool overlap(const Footprint& low, const Footprint& high) {
  if (low.end <= high.begin) {
    return false;
  }
  if (low.pitch != high.pitch || low.pitch == 0) {
    return true;
  }
  // Different columns of one matrix interleave without touching.
  const int64_t offset = (high.begin - low.begin) % low.pitch;
  return offset < low.width || offset + high.width > low.pitch;
}

bool overlap(const TensorView& first, const TensorView& second) {
  if (first.numel() == 0 || second.numel() == 0) {
    return false;
  }
  const Footprint a(first);
  const Footprint b(second);
  return a.begin <= b.begin ? overlap(a, b) : overlap(b, a);
}

void require_addressable(const char* operation, const Named& argument) {
  const TensorView& tensor = *argument.tensor;
  constexpr int64_t kMaxSize = int64_t{1} << 30;  // GPU kernels index a dimension with 32 bits.
  require(std::ranges::all_of(tensor.shape, [](int64_t size) { return size <= kMaxSize; }),
          operation, ": a dimension holds at most ", kMaxSize, " elements, but ", argument.name,
          " is ", tensor);
}

}  // namespace

void require_separate(const char* operation, const Named& output,
                      std::initializer_list<Named> others) {
  require_addressable(operation, output);
  for (const Named& other : others) {
    if (other.tensor != nullptr) {
      require_addressable(operation, other);
      require(!overlap(*output.tensor, *other.tensor), operation, ": ", output.name, " overlaps ",
              other.name, "; give it memory of its own");
    }
  }
}

void require_epsilon(const char* operation, const char* name, float eps) {
  require(std::isfinite(eps) && eps >= 0, operation, ": ", name,
          " must be finite and 0 or more, got ", eps);
}

}  // namespace twinllm::kernels
