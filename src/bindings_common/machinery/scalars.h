#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "bindings_common/machinery/convert.h"

namespace twinllm::bindings {

template <typename T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// Binary data, which is `bytes` in Python. A `std::string` is text.
struct Bytes {
  std::string data;
};

/// Reads an exact `int` of one digit, which is up to 2**30, without a call.
inline bool read_small_int(PyObject* source, int64_t& value) {
  if (!PyLong_CheckExact(source)) {
    return false;
  }
  const auto* number = reinterpret_cast<PyLongObject*>(source);
#if PY_VERSION_HEX >= 0x030C0000
  const bool is_small = PyUnstable_Long_IsCompact(number) != 0;
  value = is_small ? PyUnstable_Long_CompactValue(number) : 0;
  return is_small;
#else
  const Py_ssize_t signed_digits = Py_SIZE(source);
  value = signed_digits * static_cast<int64_t>(number->ob_digit[0]);
  return signed_digits >= -1 && signed_digits <= 1;
#endif
}

/// Arrays have `__index__` whatever their size, so this also asks that there be no length.
bool is_one_integer(PyObject* source);
int64_t load_signed(PyObject* source, int64_t lowest, int64_t highest);
uint64_t load_unsigned(PyObject* source, uint64_t highest);

template <Integer T>
struct Convert<T> {
  static std::string name(Flow /*flow*/) { return "int"; }
  static bool accepts(PyObject* source) { return is_one_integer(source); }
  static T load(PyObject* source, Call& /*call*/) {
    using Limits = std::numeric_limits<T>;
    if (int64_t value = 0; read_small_int(source, value) && std::in_range<T>(value)) [[likely]] {
      return static_cast<T>(value);
    }
    if constexpr (std::is_signed_v<T>) {
      return static_cast<T>(load_signed(source, Limits::min(), Limits::max()));
    } else {
      return static_cast<T>(load_unsigned(source, Limits::max()));
    }
  }
  static Object dump(T value) {
    if constexpr (std::is_signed_v<T>) {
      return Object::steal(PyLong_FromLongLong(value));
    } else {
      return Object::steal(PyLong_FromUnsignedLongLong(value));
    }
  }
};

template <>
struct Convert<bool> {
  static std::string name(Flow /*flow*/) { return "bool"; }
  static bool accepts(PyObject* source);
  static bool load(PyObject* source, Call& call);
  static Object dump(bool value) { return Object::borrow(value ? Py_True : Py_False); }
};

template <>
struct Convert<double> {
  static std::string name(Flow /*flow*/) { return "float"; }
  static bool accepts(PyObject* source);
  static double load(PyObject* source, Call& call);
  static Object dump(double value) { return Object::steal(PyFloat_FromDouble(value)); }
};

template <>
struct Convert<float> : Convert<double> {
  static float load(PyObject* source, Call& call);
  /// The shortest decimal that gives this float, so that a field set to 0.7 reads 0.7.
  static Object dump(float value);
};

template <>
struct Convert<std::string> {
  static std::string name(Flow /*flow*/) { return "str"; }
  static bool accepts(PyObject* source) { return PyUnicode_Check(source); }
  static std::string load(PyObject* source, Call& call);
  static Object dump(std::string_view value) { return make_text(value); }
};

template <>
struct Convert<const char*> : Convert<std::string> {};

template <>
struct Convert<Bytes> {
  static std::string name(Flow /*flow*/) { return "bytes"; }
  static bool accepts(PyObject* source) { return PyBytes_Check(source); }
  static Bytes load(PyObject* source, Call& call);
  static Object dump(const Bytes& value);
};

}  // namespace twinllm::bindings
