#include "bindings_common/machinery/module.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings_nanobind/adapter.h"

namespace nb = nanobind;

namespace twinllm::bindings::library {

const char* name() {
  return "nanobind";
}

std::string version() {
  return concat(NB_VERSION_MAJOR, '.', NB_VERSION_MINOR, '.', NB_VERSION_PATCH);
}

Object add_submodule(PyObject* parent, const char* name, const char* doc) {
  return adapter::to_object(nb::borrow<nb::module_>(parent).def_submodule(name, doc));
}

Object add_class(PyObject* module, size_t index, const Class& cls) {
  static constexpr auto kDefiners = []<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{&adapter::add_class<Index>...};
  }(std::make_index_sequence<kMaxClasses>{});
  return kDefiners.at(index)(module, cls);
}

Object make_function(PyObject* scope, const Function& function) {
  static constexpr auto kDefiners = []<size_t... Count>(std::index_sequence<Count...>) {
    return std::array{&adapter::make_function<Count>...};
  }(std::make_index_sequence<Function::kMaxParameters>{});
  return kDefiners.at(function.parameters.size() - (function.is_method ? 1 : 0))(scope, function);
}

Object make_accessor(const Function& function) {
  return function.parameters.size() == 1
             ? adapter::make_callable(function, std::make_index_sequence<0>{})
             : adapter::make_callable(function, std::make_index_sequence<1>{});
}

Object allocate(PyTypeObject* type) {
  return adapter::to_object(nb::inst_alloc(type));
}

Instance& storage(PyObject* object) {
  auto* instance = nb::inst_ptr<Instance>(object);
  // nanobind leaves the memory of a new object raw.
  if (!nb::inst_ready(object)) {
    new (instance) Instance;
    nb::inst_mark_ready(object);
  }
  return *instance;
}

std::vector<int32_t> load_with_stock_caster(PyObject* integers) {
  return nb::cast<std::vector<int32_t>>(nb::handle(integers));
}

}  // namespace twinllm::bindings::library

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(bindings, module) {
  // The classes and their default values are kept until the process ends, on purpose.
  nb::set_leak_warnings(false);
  if (!twinllm::bindings::install_api(module.ptr())) {
    throw nb::python_error();
  }
}
