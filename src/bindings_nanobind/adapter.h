#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <string>
#include <utility>

#include "bindings_common/machinery/library.h"
#include "bindings_nanobind/casters.h"

namespace twinllm::bindings::adapter {

namespace nb = nanobind;

inline Object to_object(nb::object object) {
  return Object::steal(object.release().ptr());
}

template <size_t Index>
struct Storage : Instance {};

template <size_t Index>
Object add_class(PyObject* module, const Class& cls) {
  return to_object(
      nb::class_<Storage<Index>>(module, cls.name, cls.doc, nb::is_weak_referenceable()));
}

/// nanobind refuses None unless told otherwise, which is for the shared code to decide.
inline auto annotation(const Parameter& parameter) {
  auto annotation = nb::arg(parameter.name).none() = nb::none();
  annotation.value = nb::borrow(parameter.default_value);  // Null makes it required.
  return annotation;
}

template <size_t>
using ArgumentAt = Argument;

/// `Named` counts the parameters after `self`.
template <size_t... Named, typename... Extras>
Object make_callable(const Function& function, std::index_sequence<Named...> /*indices*/,
                     const Extras&... extras) {
  const std::string signature = std::string("def ") + function.name + function.signature;
  const auto define = [&](auto callable, auto... kind) {
    return to_object(nb::cpp_function(callable, kind..., extras..., nb::name(function.name),
                                      nb::sig(signature.c_str()), function.doc,
                                      annotation(function.parameters[sizeof...(kind) + Named])...));
  };
  if (function.is_method) {
    return define(
        [&function](Argument self, ArgumentAt<Named>... named) {
          return Outcome{function(std::array{self.object, named.object...}.data())};
        },
        nb::is_method());
  }
  return define([&function](ArgumentAt<Named>... named) {
    return Outcome{function(std::array<PyObject*, sizeof...(Named)>{named.object...}.data())};
  });
}

template <size_t NumNamed>
Object make_function(PyObject* scope, const Function& function) {
  return make_callable(function, std::make_index_sequence<NumNamed>{}, nb::scope(scope));
}

}  // namespace twinllm::bindings::adapter
