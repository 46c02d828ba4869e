#pragma once

#include <pybind11/pybind11.h>

#include "bindings_common/machinery/library.h"

namespace pybind11::detail {

template <>
struct type_caster<twinllm::bindings::Argument> {
  PYBIND11_TYPE_CASTER(twinllm::bindings::Argument, const_name("object"));

  bool load(handle source, bool /*convert*/) {
    value.object = source.ptr();
    return true;
  }
};

template <>
struct type_caster<twinllm::bindings::Outcome> {
  PYBIND11_TYPE_CASTER(twinllm::bindings::Outcome, const_name("object"));

  /// On a null handle, pybind11 would replace the error with a TypeError of its own.
  static handle cast(twinllm::bindings::Outcome outcome, return_value_policy /*policy*/,
                     handle /*parent*/) {
    if (outcome.object == nullptr) {
      throw error_already_set();
    }
    return outcome.object;
  }
};

}  // namespace pybind11::detail
