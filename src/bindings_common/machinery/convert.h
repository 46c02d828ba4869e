#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "bindings_common/machinery/instance.h"

namespace twinllm::bindings {

/// Set when `T` is declared as a value class or a handle class.
template <typename T>
inline Class* class_of = nullptr;

/// An argument of a bound class.
template <typename T>
struct Reference {
  T* object;
  /// Keeps a value alive should another thread's setter replace it. A handle is never replaced.
  std::shared_ptr<void> owner;
};

/// What `Convert::load` returned, in the form in which it is passed on.
template <typename T>
T&& unwrap(T& loaded) {
  return std::move(loaded);
}
template <typename T>
T& unwrap(Reference<T>& loaded) {
  return *loaded.object;
}

/// How `T` crosses the boundary. Specialisations cover all but bound classes, and each has:
///   name(flow)          its spelling in signatures;
///   accepts(source)     a quick look at the Python type, to choose among a variant's alternatives;
///   load(source, call)  the C++ value, or a ConversionError;
///   dump(value)         the Python object.
template <typename T>
struct Convert {
  static_assert(std::is_class_v<T>, "this type has no Convert");

  static std::string name(Flow /*flow*/) {
    if (class_of<T> == nullptr) {
      refuse_unbound(typeid(T));
    }
    return class_of<T>->qualified_name;
  }
  static bool accepts(PyObject* source) { return PyObject_TypeCheck(source, class_of<T>->type); }
  static Reference<T> load(PyObject* source, Call& /*call*/) {
    const Instance& instance = instance_of(*class_of<T>, source);
    return {static_cast<T*>(instance.object.get()), class_of<T>->value ? instance.object : nullptr};
  }
  static Object dump(T value) { return wrap(*class_of<T>, std::make_shared<T>(std::move(value))); }
};

template <typename T>
using ConvertFor = Convert<std::remove_cvref_t<T>>;

template <typename T>
T load(PyObject* source, Call& call) {
  auto loaded = Convert<T>::load(source, call);
  return unwrap(loaded);
}

template <typename T>
Object dump(T&& value) {
  return Convert<std::decay_t<T>>::dump(std::forward<T>(value));
}

template <typename T>
struct Convert<std::shared_ptr<T>> : ConvertFor<T> {
  using Bound = std::remove_const_t<T>;

  static std::shared_ptr<T> load(PyObject* source, Call& /*call*/) {
    return std::static_pointer_cast<T>(share_instance(*class_of<Bound>, source));
  }
  static Object dump(std::shared_ptr<T> value) {
    return wrap(*class_of<Bound>, std::const_pointer_cast<Bound>(std::move(value)));
  }
};

/// A handle that the callee does not keep. As a result, it must be one that Python already holds.
template <typename T>
  requires std::is_class_v<T>
struct Convert<T*> : ConvertFor<T> {
  using Bound = std::remove_const_t<T>;

  static T* load(PyObject* source, Call& call) {
    const Instance& instance = instance_of(*class_of<Bound>, source);
    return static_cast<T*>(call.owners.emplace_back(instance.object).get());
  }
  static Object dump(T* value) {
    PyObject* wrapper = find_wrapper(*class_of<Bound>, value);
    if (wrapper == nullptr) {
      raise(PyExc_RuntimeError, "the result refers to an object that Python no longer holds");
    }
    return Object::borrow(wrapper);
  }
};

template <>
struct Convert<Object> {
  static std::string name(Flow /*flow*/) { return "object"; }
  static bool accepts(PyObject* /*source*/) { return true; }
  static Object load(PyObject* source, Call& /*call*/) { return Object::borrow(source); }
  static Object dump(Object value) { return value; }
};

template <>
struct Convert<void> {
  static std::string name(Flow /*flow*/) { return "None"; }
};

}  // namespace twinllm::bindings
