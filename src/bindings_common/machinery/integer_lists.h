#pragma once

#include <vector>

#include "bindings_common/machinery/function.h"

namespace twinllm::bindings {

bool is_integer_list(PyObject* source);

/// Reads a list, a tuple, a range, or a one-dimensional integer array or CPU tensor.
/// Defined for signed and unsigned integers of 32 and 64 bits.
template <typename T>
std::vector<T> load_integer_list(PyObject* source, Call& call);

}  // namespace twinllm::bindings
