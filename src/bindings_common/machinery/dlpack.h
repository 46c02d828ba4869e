#pragma once

#include <memory>

#include "bindings_common/machinery/dlpack_abi.h"
#include "bindings_common/machinery/function.h"

namespace twinllm::bindings::dlpack {

struct Imported {
  Tensor tensor{};
  /// The exporter's current stream, where it tells.
  void* stream = nullptr;
  bool read_only = false;
  /// Null when the tensor is only borrowed.
  std::shared_ptr<void> owner;
};

bool is_exporter(PyObject* source);
/// The memory is valid until `call` ends. Read the shape and the strides before any Python runs.
Imported borrow(PyObject* source, Call& call);
/// The memory is valid while `owner` is held.
Imported share(PyObject* source);

/// The result of `__dlpack__`: a capsule that holds `owner` until its consumer is done.
Object export_capsule(const Tensor& tensor, std::shared_ptr<const void> owner, bool read_only,
                      bool versioned);

}  // namespace twinllm::bindings::dlpack
