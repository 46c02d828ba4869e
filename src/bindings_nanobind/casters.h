#pragma once

#include <nanobind/nanobind.h>

#include "bindings_common/machinery/library.h"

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
