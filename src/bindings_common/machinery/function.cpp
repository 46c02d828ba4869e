#include "bindings_common/machinery/function.h"

#include <cmath>
#include <exception>
#include <stdexcept>

#include "base/error.h"
#include "bindings_common/machinery/gil.h"
#include "bindings_common/machinery/instance.h"

namespace twinllm::bindings {
namespace {

/// Python source for a default value, or `...` where a stub has no short way to write it.
std::string spell_default(PyObject* value) {
  const Object enum_class = Object::import("enum").attribute("Enum");
  if (PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(enum_class.get()))) {
    const Object module = Object::borrow(value).attribute("__module__");
    return concat(text_of(module.get()), '.', repr_of(value));
  }
  const bool is_literal = value == Py_None || PyLong_Check(value) || PyUnicode_Check(value) ||
                          (PyFloat_Check(value) && std::isfinite(PyFloat_AS_DOUBLE(value))) ||
                          ((PyList_Check(value) || PyDict_Check(value)) && PyObject_Not(value));
  return is_literal ? repr_of(value) : "...";
}

std::string spell(const Parameter& parameter) {
  std::string text = parameter.name;
  if (parameter.type != nullptr) {
    text += ": " + parameter.type(Flow::kArgument);
  }
  if (parameter.default_value != nullptr) {
    text += " = " + spell_default(parameter.default_value);
  }
  return text;
}

}  // namespace

void Function::complete(const std::string& owner) {
  label = owner.empty() ? name : owner + "." + name;
  require_state(parameters.size() <= kMaxParameters, label, " has ", parameters.size(),
                " parameters; raise Function::kMaxParameters");
  bool after_default = false;
  std::string list;
  for (Parameter& parameter : parameters) {
    if (parameter.make_default) {
      parameter.default_value = parameter.make_default().release();
      after_default = true;
    }
    require_state(parameter.default_value != nullptr || !after_default, label, ": ", parameter.name,
                  " is required, so it must come before the parameters with defaults");
    list += (list.empty() ? "" : ", ") + spell(parameter);
  }
  signature = "(" + list + ") -> " + result(Flow::kResult);
}

PyObject* Function::operator()(PyObject* const* arguments) const noexcept {
  Call call{.function = *this, .arguments = arguments};
  try {
    Object result = body(call);
    release_dropped_instances();
    return result.release();
  } catch (const ConversionError& error) {
    set_error(error.exception_type, concat(label, ": ", call.subject, error.problem));
  } catch (...) {
    if (!std::current_exception()) {  // No C++ exception: the thread is being ended.
      park_thread();
    }
    translate_exception();
  }
  return nullptr;
}

void refuse_type(const std::string& expected, PyObject* given) {
  const std::string actual = given == Py_None ? "None" : type_name_of(given);
  throw ConversionError{PyExc_TypeError, " must be " + expected + ", got " + actual};
}

void refuse_value(const std::string& expected, PyObject* given) {
  constexpr size_t kMaxShown = 60;
  std::string actual = repr_of(given);
  if (actual.size() > kMaxShown) {
    actual = actual.substr(0, kMaxShown) + "...";
  }
  throw ConversionError{PyExc_ValueError, " must be " + expected + ", got " + actual};
}

void refuse_item(const ConversionError& error, Py_ssize_t index) {
  throw ConversionError{error.exception_type, concat('[', index, ']', error.problem)};
}

void translate_exception() noexcept {
  try {
    throw;
  } catch (const PythonError&) {
    return;
  } catch (const OutOfMemory& error) {
    set_error(PyExc_MemoryError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::out_of_range& error) {
    set_error(PyExc_IndexError, error.what());
  } catch (const std::invalid_argument& error) {
    set_error(PyExc_ValueError, error.what());
  } catch (const std::length_error& error) {
    set_error(PyExc_ValueError, error.what());
  } catch (const std::domain_error& error) {
    set_error(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    set_error(PyExc_RuntimeError, error.what());
  } catch (...) {
    set_error(PyExc_RuntimeError, "the C++ core threw an exception of an unknown type");
  }
}

}  // namespace twinllm::bindings
