#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <unordered_map>
#include <vector>

#include "bindings_common/machinery/function.h"

namespace twinllm::bindings {

/// One row of a value class's table.
struct Field {
  const char* name;
  const char* doc;
  bool required;
  /// Of the member within its object, in bytes.
  ptrdiff_t offset;
  TypeName type;
  void (*load)(void* member, PyObject* source, Call& call);
  Object (*dump)(const void* member);
};

/// What makes a class a value: it can be copied, checked, compared and listed field by field.
struct ValueTable {
  /// Stored in pickles.
  int version;
  /// Holds the defaults.
  std::shared_ptr<const void> prototype;
  std::shared_ptr<void> (*copy)(const void* value);
  void (*validate)(const void* value);
  bool (*equal)(const void* left, const void* right);
  std::vector<Field> fields;
};

struct Property {
  Function getter;
  std::optional<Function> setter;
};

/// A bound class. It lives as long as the process.
struct Class {
  const char* name = nullptr;
  const char* doc = nullptr;
  /// Absent for a handle.
  std::optional<ValueTable> value;
  std::vector<Function> methods;
  std::vector<Property> properties;

  std::string qualified_name;
  PyTypeObject* type = nullptr;
  int64_t num_instances = 0;
  /// The Python object of each handle, borrowed, so that a handle keeps its identity.
  std::unordered_map<const void*, PyObject*> wrappers;
};

/// What the binding library stores in each Python object. It is empty until `__init__` succeeds.
struct Instance {
  Instance() = default;
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  /// Stops writing through to the parent.
  void detach();

  Class* cls = nullptr;
  PyObject* self = nullptr;
  /// A setter replaces a value and never changes it, so a call that holds the old one is safe.
  std::shared_ptr<void> object;
  /// Set while this value stands for field `parent_field` of another, which it writes through to.
  Object parent;
  const Field* parent_field = nullptr;
  std::vector<Instance*> children;
};

/// Throws unless `source` is an initialised instance of `cls`.
Instance& instance_of(const Class& cls, PyObject* source);
/// Throws unless `self` is an instance of `cls` that has not been initialised.
Instance& blank_instance_of(const Class& cls, PyObject* self);
/// Completes `__init__`.
void initialise(Class& cls, PyObject* self, std::shared_ptr<void> object);
/// The C++ object of `source`, for the core to keep. It keeps the Python object of a handle's
/// subclass too, which would otherwise come back without its class and its attributes.
std::shared_ptr<void> share_instance(const Class& cls, PyObject* source);
/// Lets go of the Python objects that the core no longer keeps. This may run any Python code.
void release_dropped_instances();
/// The Python object that a handle already has, or null.
PyObject* find_wrapper(const Class& cls, const void* object);
/// A Python object for `object`, or None for null.
Object wrap(Class& cls, std::shared_ptr<void> object);

/// An object whose last reference is gone can still be found while its weak references' callbacks
/// run, and must not be handed out again.
inline bool is_alive(PyObject* object) {
  return Py_REFCNT(object) > 0;
}

[[noreturn]] void refuse_unbound(const std::type_info& type);

}  // namespace twinllm::bindings
