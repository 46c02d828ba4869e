#include "bindings_common/machinery/object.h"

namespace twinllm::bindings {
namespace {

PyObject* decode(std::string_view text) {
  return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
}

}  // namespace

void Object::set_attribute(const char* name, const Object& value) const {
  check_status(PyObject_SetAttrString(pointer_, name, value.get()));
}

Object make_text(std::string_view text) {
  return Object::steal(decode(text));
}

std::string_view text_of(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (data == nullptr) {
    throw PythonError{};
  }
  return {data, static_cast<size_t>(size)};
}

std::string repr_of(PyObject* object) {
  return std::string(text_of(Object::steal(PyObject_Repr(object)).get()));
}

std::string type_name_of(PyObject* object) {
  return std::string(text_of(Object::steal(PyType_GetName(Py_TYPE(object))).get()));
}

void set_error(PyObject* exception_type, std::string_view message) noexcept {
  if (PyObject* text = decode(message)) {
    PyErr_SetObject(exception_type, text);
    Py_DECREF(text);
  }
}

void raise(PyObject* exception_type, std::string_view message) {
  set_error(exception_type, message);
  throw PythonError{};
}

}  // namespace twinllm::bindings
