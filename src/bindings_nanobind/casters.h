#pragma once

#include <nanobind/nanobind.h>

namespace twinllm::bindings {

/// Any Python object, None included, lent for one call. The shared code converts it, because the
/// stock casters of the two libraries accept different things.
struct Argument {
  PyObject* object = nullptr;
};

/// A new reference, or null with a Python error set.
struct Outcome {
  PyObject* object = nullptr;
};

}  // namespace twinllm::bindings

namespace nanobind::detail {

template <>
struct type_caster<twinllm::bindings::Argument> {
  NB_TYPE_CASTER(twinllm::bindings::Argument, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source.ptr();
    return true;
  }
};

template <>
struct type_caster<twinllm::bindings::Outcome> {
  NB_TYPE_CASTER(twinllm::bindings::Outcome, const_name("object"))

  /// On a null handle, nanobind raises the error that is already set.
  static handle from_cpp(Value outcome, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return outcome.object;
  }
};

}  // namespace nanobind::detail
