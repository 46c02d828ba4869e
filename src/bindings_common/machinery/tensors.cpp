#include "bindings_common/machinery/tensors.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "bindings_common/machinery/dlpack.h"

namespace twinllm::bindings {
namespace {

/// In the order of `DataType`.
constexpr std::array<dlpack::DataType, 6> kDataTypes = {{{dlpack::kFloat, 32, 1},
                                                         {dlpack::kFloat, 16, 1},
                                                         {dlpack::kBfloat, 16, 1},
                                                         {dlpack::kInt, 32, 1},
                                                         {dlpack::kInt, 64, 1},
                                                         {dlpack::kUInt, 8, 1}}};

template <typename... Parts>
[[noreturn, gnu::cold]] void refuse_tensor(const Parts&... parts) {
  throw ConversionError{PyExc_ValueError, concat(parts...)};
}

std::string spell(dlpack::DataType dtype) {
  static constexpr std::array kKinds = {"int", "uint", "float", "handle", "bfloat", "complex"};
  if (dtype.code == dlpack::kBool) {
    return "bool";
  }
  return concat(dtype.code < kKinds.size() ? kKinds.at(dtype.code) : "float", +dtype.bits);
}

DataType data_type_of(dlpack::DataType dtype) {
  const auto* found = std::ranges::find(kDataTypes, dtype);
  if (found == kDataTypes.end()) {
    refuse_tensor(" has dtype ", spell(dtype),
                  ", but twinllm knows float32, float16, bfloat16, int32, int64 and uint8");
  }
  return static_cast<DataType>(found - kDataTypes.begin());
}

TensorView view_of(const dlpack::Imported& imported) {
  const dlpack::Tensor& tensor = imported.tensor;
  if (!tensor.is_on_host() && tensor.device_type != dlpack::kCuda) {
    refuse_tensor(" must be on the CPU or a CUDA device, got DLPack device ", tensor.device_type);
  }
  if (tensor.ndim > TensorView::kMaxDims) {
    refuse_tensor(" must have at most ", TensorView::kMaxDims, " dimensions, got ", tensor.ndim);
  }
  TensorView view{.data = tensor.first_item(),
                  .dtype = data_type_of(tensor.dtype),
                  .device = {tensor.is_on_host() ? -1 : tensor.device_id},
                  .stream = imported.stream,
                  .read_only = imported.read_only,
                  .ndim = tensor.ndim};
  if ((std::bit_cast<intptr_t>(view.data) & (size_of(view.dtype) - 1)) != 0) {
    refuse_tensor(" is not aligned to the size of its items; copy it first");
  }
  int64_t dense_stride = 1;
  for (int dim = view.ndim - 1; dim >= 0; --dim) {
    view.shape[dim] = tensor.shape[dim];
    view.strides[dim] = tensor.strides != nullptr ? tensor.strides[dim] : dense_stride;
    dense_stride *= tensor.shape[dim];
  }
  return view;
}

const SharedTensor* own_tensor(PyObject* source) {
  if (!Py_IS_TYPE(source, class_of<ExportedTensor>->type)) {
    return nullptr;
  }
  const Instance& instance = instance_of(*class_of<ExportedTensor>, source);
  return &static_cast<const ExportedTensor*>(instance.object.get())->tensor;
}

}  // namespace

bool Convert<TensorView>::accepts(PyObject* source) {
  return dlpack::is_exporter(source);
}

TensorView Convert<TensorView>::load(PyObject* source, Call& call) {
  const SharedTensor* own = own_tensor(source);
  return own != nullptr ? own->view : view_of(dlpack::borrow(source, call));
}

std::string Convert<SharedTensor>::name(Flow flow) {
  return flow == Flow::kArgument ? Convert<TensorView>::name(flow)
                                 : Convert<ExportedTensor>::name(flow);
}

SharedTensor Convert<SharedTensor>::load(PyObject* source, Call& /*call*/) {
  if (const SharedTensor* own = own_tensor(source)) {
    return *own;
  }
  const dlpack::Imported imported = dlpack::share(source);
  return {view_of(imported), imported.owner};
}

Object Convert<SharedTensor>::dump(SharedTensor value) {
  return Convert<ExportedTensor>::dump({std::move(value)});
}

std::pair<int32_t, int32_t> dlpack_device(Device device) {
  return device.is_cuda() ? std::pair(dlpack::kCuda, device.cuda_index)
                          : std::pair(dlpack::kCpu, 0);
}

Object export_tensor(const std::shared_ptr<ExportedTensor>& exported, bool versioned) {
  TensorView& view = exported->tensor.view;
  const auto [device_type, device_id] = dlpack_device(view.device);
  const dlpack::Tensor tensor{.data = view.data,
                              .device_type = device_type,
                              .device_id = device_id,
                              .ndim = view.ndim,
                              .dtype = kDataTypes.at(static_cast<size_t>(view.dtype)),
                              .shape = view.shape.data(),
                              .strides = view.strides.data(),
                              .byte_offset = 0};
  return dlpack::export_capsule(tensor, exported, view.read_only, versioned);
}

}  // namespace twinllm::bindings
