#include "bindings_common/machinery/module.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "bindings_pybind/adapter.h"

namespace py = pybind11;

namespace twinllm::bindings::library {

const char* name() {
  return "pybind";
}

std::string version() {
  return concat(PYBIND11_VERSION_MAJOR, '.', PYBIND11_VERSION_MINOR, '.', PYBIND11_VERSION_MICRO);
}

Object add_submodule(PyObject* parent, const char* name, const char* doc) {
  return adapter::to_object(py::reinterpret_borrow<py::module_>(parent).def_submodule(name, doc));
}

Object add_class(PyObject* module, size_t index, const Class& cls) {
  static constexpr auto kDefiners = []<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{&adapter::add_class<Index>...};
  }(std::make_index_sequence<kMaxClasses>{});
  return kDefiners.at(index)(module, cls);
}

Object make_function(PyObject* scope, const Function& function) {
  static constexpr auto kDefiners = []<size_t... Arity>(std::index_sequence<Arity...>) {
    return std::array{&adapter::make_function<Arity>...};
  }(std::make_index_sequence<Function::kMaxParameters + 1>{});
  // The signature comes from the shared code, which knows the real types.
  py::options options;
  options.disable_function_signatures();
  const std::string doc = concat(function.name, function.signature, "\n\n", function.doc);
  py::detail::function_record* record = nullptr;
  py::cpp_function callable =
      kDefiners.at(function.parameters.size())({&function, &record}, scope, doc.c_str());
  // Named only now: pybind11 would take over an `__init__` or a `__setstate__`, and skip it on an
  // object that `__new__` has filled.
  std::free(std::exchange(record->name, strdup(function.name)));
  record->def->ml_name = record->name;
  std::free(std::exchange(record->signature, strdup(function.signature.c_str())));
  record->def->ml_meth = _PyCFunction_CAST(&adapter::GuardedDispatcher::call);
  return adapter::to_object(std::move(callable));
}

Object make_accessor(const Function& function) {
  return make_function(nullptr, function);
}

Object allocate(PyTypeObject* type) {
  return Object::steal(type->tp_new(type, nullptr, nullptr));
}

Instance& storage(PyObject* object) {
  auto* instance = reinterpret_cast<py::detail::instance*>(object);
  return *instance->get_value_and_holder().value_ptr<Instance>();
}

std::vector<int32_t> load_with_stock_caster(PyObject* integers) {
  return py::cast<std::vector<int32_t>>(py::handle(integers));
}

}  // namespace twinllm::bindings::library

PYBIND11_MODULE(bindings, module) {
  if (!twinllm::bindings::install_api(module.ptr())) {
    throw py::error_already_set();
  }
}
