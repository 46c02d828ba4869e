#include "base/tensor_view.h"

#include <algorithm>
#include <ostream>
#include <span>

#include "base/error.h"

namespace twinllm {
namespace {

struct Sizes {
  std::span<const int64_t> values;
  bool has_wildcards = false;
};

std::ostream& operator<<(std::ostream& out, const Sizes& sizes) {
  const char* separator = "";
  out << '[';
  for (const int64_t value : sizes.values) {
    out << separator;
    if (sizes.has_wildcards && value == TensorChecker::kAny) {
      out << '*';
    } else {
      out << value;
    }
    separator = ", ";
  }
  return out << ']';
}

}  // namespace

TensorView TensorView::contiguous(void* data, DataType dtype, Device device,
                                  std::initializer_list<int64_t> shape) {
  TensorView view{
      .data = data, .dtype = dtype, .device = device, .ndim = static_cast<int>(shape.size())};
  std::ranges::copy(shape, view.shape.begin());
  int64_t stride = 1;
  for (int dim = view.ndim - 1; dim >= 0; --dim) {
    view.strides[dim] = stride;
    stride *= view.shape[dim];
  }
  return view;
}

int64_t TensorView::numel() const {
  int64_t count = 1;
  for (int dim = 0; dim < ndim; ++dim) {
    count *= shape[dim];
  }
  return count;
}

bool TensorView::is_contiguous(int first_dim) const {
  int64_t expected = 1;
  for (int dim = ndim - 1; dim >= first_dim; --dim) {
    if (shape[dim] != 1 && strides[dim] != expected) {
      return numel() == 0;
    }
    expected *= shape[dim];
  }
  return true;
}

std::ostream& operator<<(std::ostream& out, const TensorView& tensor) {
  return out << tensor.dtype << Sizes{std::span(tensor.shape).first(tensor.ndim)} << " on "
             << tensor.device;
}

void TensorChecker::input(const char* name, const TensorView& tensor, DataType dtype,
                          std::initializer_list<int64_t> shape) const {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == kAny || wanted == size; };
  require(tensor.device == device_ && tensor.dtype == dtype &&
              std::ranges::equal(shape, std::span(tensor.shape).first(tensor.ndim), fits),
          operation_, ": ", name, " must be ", dtype, Sizes{shape, true}, " on ", device_, ", got ",
          tensor);
  require(tensor.is_contiguous(tensor.ndim > 1 ? 1 : 0) && tensor.strides[0] >= 0, operation_, ": ",
          name, " has strides ", Sizes{std::span(tensor.strides).first(tensor.ndim)},
          " but its rows must be contiguous; call .contiguous() first");
}

void TensorChecker::output(const char* name, const TensorView& tensor, DataType dtype,
                           std::initializer_list<int64_t> shape) const {
  input(name, tensor, dtype, shape);
  require(!tensor.read_only, operation_, ": ", name, " is read-only");
  require(tensor.shape[0] <= 1 || tensor.strides[0] * tensor.shape[0] >= tensor.numel(), operation_,
          ": the rows of ", name, " overlap (stride ", tensor.strides[0], ")");
}

void TensorChecker::floating(const char* name, const TensorView& tensor) const {
  require(is_floating(tensor.dtype), operation_, ": ", name,
          " must be float32, float16 or bfloat16, got ", tensor);
}

}  // namespace twinllm
