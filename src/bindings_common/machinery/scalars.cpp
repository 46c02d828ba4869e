#include "bindings_common/machinery/scalars.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace twinllm::bindings {
namespace {

/// Clears the pending error if it is of this type, and passes any other on.
void expect_error(PyObject* exception_type) {
  if (PyErr_ExceptionMatches(exception_type) == 0) {
    throw PythonError{};
  }
  PyErr_Clear();
}

Object index_of(PyObject* source) {
  PyObject* number = PyNumber_Index(source);
  if (number == nullptr) {
    expect_error(PyExc_TypeError);
    refuse_type("int", source);
  }
  return Object::steal(number);
}

}  // namespace

bool is_one_integer(PyObject* source) {
  if (PyLong_Check(source)) {
    return true;
  }
  if (PyIndex_Check(source) == 0 || PyObject_Length(source) >= 0) {
    return false;
  }
  expect_error(PyExc_TypeError);
  return true;
}

int64_t load_signed(PyObject* source, int64_t lowest, int64_t highest) {
  const Object number = index_of(source);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.get(), &overflow);
  if (overflow != 0 || value < lowest || value > highest) {
    refuse_value(concat("from ", lowest, " to ", highest), number.get());
  }
  return value;
}

uint64_t load_unsigned(PyObject* source, uint64_t highest) {
  const Object number = index_of(source);
  const uint64_t value = PyLong_AsUnsignedLongLong(number.get());
  if (PyErr_Occurred() != nullptr || value > highest) {
    PyErr_Clear();
    refuse_value(concat("from 0 to ", highest), number.get());
  }
  return value;
}

bool Convert<bool>::accepts(PyObject* source) {
  if (PyBool_Check(source)) {
    return true;
  }
  // By name, so that NumPy need not be imported. The name changed in NumPy 2.
  const std::string_view type = Py_TYPE(source)->tp_name;
  return type == "numpy.bool" || type == "numpy.bool_";
}

bool Convert<bool>::load(PyObject* source, Call& /*call*/) {
  if (!accepts(source)) {
    refuse_type("bool", source);
  }
  return PyObject_IsTrue(source) == 1;
}

bool Convert<double>::accepts(PyObject* source) {
  const PyNumberMethods* number = Py_TYPE(source)->tp_as_number;
  return number != nullptr && (number->nb_float != nullptr || number->nb_index != nullptr) &&
         PySequence_Check(source) == 0;
}

double Convert<double>::load(PyObject* source, Call& /*call*/) {
  if (PyFloat_Check(source)) {
    return PyFloat_AS_DOUBLE(source);
  }
  const double value = PyFloat_AsDouble(source);
  if (PyErr_Occurred() == nullptr) {
    return value;
  }
  if (PyErr_ExceptionMatches(PyExc_OverflowError) != 0) {
    PyErr_Clear();
    refuse_value("within the range of a float", source);
  }
  expect_error(PyExc_TypeError);
  refuse_type("float", source);
}

float Convert<float>::load(PyObject* source, Call& call) {
  const double value = Convert<double>::load(source, call);
  const auto rounded = static_cast<float>(value);
  if (std::isfinite(value) && !std::isfinite(rounded)) {
    refuse_value("within the range of a float32", source);
  }
  return rounded;
}

Object Convert<float>::dump(float value) {
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  double shortest = value;
  std::from_chars(digits.begin(), end, shortest);
  return Convert<double>::dump(shortest);
}

std::string Convert<std::string>::load(PyObject* source, Call& /*call*/) {
  if (!accepts(source)) {
    refuse_type("str", source);
  }
  return std::string(text_of(source));
}

Bytes Convert<Bytes>::load(PyObject* source, Call& /*call*/) {
  if (!accepts(source)) {
    refuse_type("bytes", source);
  }
  return {std::string(PyBytes_AS_STRING(source), PyBytes_GET_SIZE(source))};
}

Object Convert<Bytes>::dump(const Bytes& value) {
  return Object::steal(PyBytes_FromStringAndSize(value.data.data(), std::ssize(value.data)));
}

}  // namespace twinllm::bindings
