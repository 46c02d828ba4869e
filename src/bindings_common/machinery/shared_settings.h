#pragma once

#include <utility>

#include "bindings_common/machinery/containers.h"

namespace twinllm::bindings {

/// A class whose copies share a container, `T::Given`, crosses the boundary as that container.
template <typename T>
  requires requires(const T& value) { T(value.given()); }
struct Convert<T> : Convert<typename T::Given> {
  static T load(PyObject* source, Call& call) {
    auto given = bindings::load<typename T::Given>(source, call);
    if (given.empty()) {
      return {};
    }
    // Callers give one list to many requests in a row, which then share it too.
    thread_local T latest;
    if (given != latest.given()) {
      latest = T(std::move(given));
    }
    return latest;
  }
  static Object dump(const T& value) { return bindings::dump(value.given()); }
};

}  // namespace twinllm::bindings
