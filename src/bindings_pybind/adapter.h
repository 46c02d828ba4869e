#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <utility>

#include "bindings_common/machinery/library.h"
#include "bindings_pybind/casters.h"

namespace twinllm::bindings::adapter {

namespace py = pybind11;

inline Object to_object(py::object object) {
  return Object::steal(object.release().ptr());
}

template <size_t Index>
struct Storage : Instance {};

/// pybind11 hands out raw memory for an object whose `__init__` has not run, so `__new__` fills it.
template <size_t Index>
PyObject* new_object(PyTypeObject* type, PyObject* /*args*/, PyObject* /*kwargs*/) {
  PyObject* self = py::detail::make_new_instance(type);
  auto* instance = reinterpret_cast<py::detail::instance*>(self);
  py::detail::value_and_holder slot = *py::detail::values_and_holders(instance).begin();
  slot.value_ptr() = new Storage<Index>;
  slot.type->init_instance(instance, nullptr);
  return self;
}

template <size_t Index>
Object add_class(PyObject* module, const Class& cls) {
  py::class_<Storage<Index>> type(module, cls.name, cls.doc, py::module_local(),
                                  py::custom_type_setup([](PyHeapTypeObject* heap_type) {
                                    heap_type->ht_type.tp_new = &new_object<Index>;
                                  }));
  return to_object(std::move(type));
}

/// A function attribute that describes the parameters at run time, where `py::arg` needs to know
/// at compile time which have defaults. It also reports where pybind11 keeps its record.
struct Description {
  const Function* function;
  py::detail::function_record** record;
};

/// pybind11 lets an exception escape, and so aborts, when it has to report an unknown keyword that
/// is not valid UTF-8.
struct GuardedDispatcher : py::cpp_function {
  static PyObject* call(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
    try {
      return dispatcher(self, args, count, keywords);
    } catch (const py::error_already_set&) {
      set_error(PyExc_TypeError, "incompatible function arguments");
      return nullptr;
    }
  }
};

template <size_t>
using ArgumentAt = Argument;

template <size_t... Index>
py::cpp_function make_callable(const Description& description, PyObject* scope, const char* doc,
                               std::index_sequence<Index...> /*indices*/) {
  const auto callable = [function = description.function](ArgumentAt<Index>... arguments) {
    return Outcome{
        (*function)(std::array<PyObject*, sizeof...(Index)>{arguments.object...}.data())};
  };
  return {callable, py::scope(scope), doc, description};
}

template <size_t Arity>
py::cpp_function make_function(const Description& description, PyObject* scope, const char* doc) {
  return make_callable(description, scope, doc, std::make_index_sequence<Arity>{});
}

}  // namespace twinllm::bindings::adapter

namespace pybind11::detail {

template <>
struct process_attribute<twinllm::bindings::adapter::Description>
    : process_attribute_default<twinllm::bindings::adapter::Description> {
  static void init(const twinllm::bindings::adapter::Description& description,
                   function_record* record) {
    *description.record = record;
    record->is_method = description.function->is_method;
    for (const auto& parameter : description.function->parameters) {
      record->args.emplace_back(parameter.name, "", handle(parameter.default_value).inc_ref(),
                                /*convert=*/false, /*none=*/true);
    }
  }
};

}  // namespace pybind11::detail
