#pragma once

#include <Python.h>

#include <string>
#include <string_view>
#include <utility>

namespace twinllm::bindings {

/// Thrown while Python's error indicator is set, to carry that error to the caller.
struct PythonError {};

/// An owned reference. It may only be copied or destroyed with the GIL held.
class Object {
 public:
  Object() = default;
  Object(const Object& other) : pointer_(Py_XNewRef(other.pointer_)) {}
  Object(Object&& other) noexcept : pointer_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() { Py_XDECREF(pointer_); }

  /// Takes the result of a CPython call that returns a new reference, or null on failure.
  static Object steal(PyObject* pointer) {
    if (pointer == nullptr) [[unlikely]] {
      throw PythonError{};
    }
    return Object(pointer);
  }
  static Object borrow(PyObject* pointer) { return Object(Py_NewRef(pointer)); }
  static Object none() { return borrow(Py_None); }
  static Object import(const char* module) { return steal(PyImport_ImportModule(module)); }

  [[nodiscard]] PyObject* get() const { return pointer_; }
  [[nodiscard]] PyObject* release() { return std::exchange(pointer_, nullptr); }
  explicit operator bool() const { return pointer_ != nullptr; }

  [[nodiscard]] Object attribute(const char* name) const {
    return steal(PyObject_GetAttrString(pointer_, name));
  }
  void set_attribute(const char* name, const Object& value) const;

 private:
  explicit Object(PyObject* pointer) : pointer_(pointer) {}

  PyObject* pointer_ = nullptr;
};

/// Takes the result of a CPython call that returns a negative number on failure.
inline void check_status(int status) {
  if (status < 0) [[unlikely]] {
    throw PythonError{};
  }
}

/// A `str`. Bytes that are not UTF-8 become U+FFFD.
Object make_text(std::string_view text);
/// Valid for as long as `text`, a `str`, is alive.
std::string_view text_of(PyObject* text);
std::string repr_of(PyObject* object);
/// The name of the object's class, without its module.
std::string type_name_of(PyObject* object);

void set_error(PyObject* exception_type, std::string_view message) noexcept;
[[noreturn]] void raise(PyObject* exception_type, std::string_view message);

}  // namespace twinllm::bindings
