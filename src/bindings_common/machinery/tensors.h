#pragma once

#include "base/tensor_view.h"
#include "bindings_common/machinery/convert.h"

namespace twinllm::bindings {

/// What Python sees of a `SharedTensor`: the class `twinllm.bindings.Tensor`.
struct ExportedTensor {
  SharedTensor tensor;
};

/// Never a copy, so writes reach the caller's memory. Valid until the call returns.
template <>
struct Convert<TensorView> {
  static std::string name(Flow /*flow*/) { return "twinllm.protocols.SupportsDLPack"; }
  static bool accepts(PyObject* source);
  static TensorView load(PyObject* source, Call& call);
};

template <>
struct Convert<SharedTensor> : Convert<TensorView> {
  static std::string name(Flow flow);
  static SharedTensor load(PyObject* source, Call& call);
  static Object dump(SharedTensor value);
};

/// DLPack's device type and device id.
std::pair<int32_t, int32_t> dlpack_device(Device device);
Object export_tensor(const std::shared_ptr<ExportedTensor>& exported, bool versioned);

}  // namespace twinllm::bindings
