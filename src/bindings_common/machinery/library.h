#pragma once

#include <string>
#include <vector>

#include "bindings_common/machinery/instance.h"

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

/// What a binding library does for the API. Each tree defines all of it in its module.cpp.
namespace twinllm::bindings::library {

/// Both libraries want a C++ type of its own for each Python class, so a stock of them is compiled.
inline constexpr size_t kMaxClasses = 72;

/// "nanobind" or "pybind".
const char* name();
std::string version();

Object add_submodule(PyObject* parent, const char* name, const char* doc);
/// Adds class number `index`. It stores an `Instance`, and takes weak references and subclasses.
Object add_class(PyObject* module, size_t index, const Class& cls);
/// A callable that matches arguments to parameters, fills in defaults and runs `function`.
Object make_function(PyObject* scope, const Function& function);
/// The same for the getter or the setter of a property.
Object make_accessor(const Function& function);

/// A new object of a bound class, with an empty `Instance`.
Object allocate(PyTypeObject* type);
/// `object` must be of a bound class.
Instance& storage(PyObject* object);

/// Converts with the library's own caster for a vector, which benchmarks compare ours with.
std::vector<int32_t> load_with_stock_caster(PyObject* integers);

}  // namespace twinllm::bindings::library
