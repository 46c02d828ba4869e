#include "bindings_common/machinery/values.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "bindings_common/machinery/containers.h"
#include "bindings_common/machinery/library.h"

namespace twinllm::bindings {
namespace {

/// The payload of every function here. `field` is set for accessors.
struct Target {
  Class* cls;
  const Field* field = nullptr;
};

/// Never destroyed, like the classes.
std::unordered_set<const PyTypeObject*>& value_types() {
  static auto* const types = new std::unordered_set<const PyTypeObject*>;
  return *types;
}

Class& class_in(const Call& call) {
  return *call.payload<Target>().cls;
}

const ValueTable& table_of(const Class& cls) {
  return cls.value.value();
}

Instance& self_of(Call& call) {
  return instance_of(class_in(call), call.take(0));
}

Object read(const Field& field, const void* value) {
  return field.dump(static_cast<const std::byte*>(value) + field.offset);
}

void write(const Field& field, void* value, PyObject* source, Call& call) {
  field.load(static_cast<std::byte*>(value) + field.offset, source, call);
}

Object finish_construction(Call& call, std::shared_ptr<void> value) {
  table_of(class_in(call)).validate(value.get());
  initialise(class_in(call), call.take(0), std::move(value));
  return Object::none();
}

Object construct(Call& call) {
  const ValueTable& table = table_of(class_in(call));
  std::shared_ptr<void> value = table.copy(table.prototype.get());
  for (size_t index = 1; index <= table.fields.size(); ++index) {
    if (call.arguments[index] != call.function.parameters[index].default_value) {
      write(table.fields[index - 1], value.get(), call.take(index), call);
    }
  }
  return finish_construction(call, std::move(value));
}

Instance* find_child(const Instance& parent, const Field& field) {
  const auto found = std::ranges::find_if(parent.children, [&](const Instance* child) {
    return child->parent_field == &field && is_alive(child->self);
  });
  return found != parent.children.end() ? *found : nullptr;
}

/// A field that is itself a value comes out as a child: a copy whose setters write through.
Object get_field(Call& call) {
  Instance& self = self_of(call);
  const Field& field = *call.payload<Target>().field;
  if (const Instance* child = find_child(self, field)) {
    return Object::borrow(child->self);
  }
  Object result = read(field, std::shared_ptr(self.object).get());
  if (value_types().contains(Py_TYPE(result.get()))) {
    Instance& child = library::storage(result.get());
    self.children.push_back(&child);
    child.parent = Object::borrow(self.self);
    child.parent_field = &field;
  }
  return result;
}

/// Changes nothing unless this value and all that it is part of are valid afterwards.
void assign(Instance& instance, const Field& field, PyObject* source, Call& call) {
  const ValueTable& table = table_of(*instance.cls);
  std::shared_ptr<void> other = table.copy(instance.object.get());
  write(field, other.get(), source, call);
  table.validate(other.get());
  instance.object.swap(other);
  if (!instance.parent) {
    return;
  }
  try {
    assign(library::storage(instance.parent.get()), *instance.parent_field, instance.self, call);
  } catch (...) {
    instance.object.swap(other);
    throw;
  }
}

Object set_field(Call& call) {
  Instance& self = self_of(call);
  const Field& field = *call.payload<Target>().field;
  PyObject* source = call.take(1);
  assign(self, field, source, call);
  // Whoever holds the field's former value keeps that value, as with any Python object.
  if (Instance* child = find_child(self, field); child != nullptr && child->self != source) {
    child->detach();
  }
  return Object::none();
}

Object equal(Call& call) {
  const Class& cls = class_in(call);
  const Instance& self = self_of(call);
  PyObject* other = call.take(1);
  if (!PyObject_TypeCheck(other, cls.type)) {
    return Object::borrow(Py_NotImplemented);
  }
  return dump(table_of(cls).equal(self.object.get(), instance_of(cls, other).object.get()));
}

Object repr(Call& call) {
  const std::shared_ptr<void> value = self_of(call).object;
  std::string list;
  for (const Field& field : table_of(class_in(call)).fields) {
    list +=
        concat(list.empty() ? "" : ", ", field.name, '=', repr_of(read(field, value.get()).get()));
  }
  return make_text(concat(type_name_of(call.arguments[0]), '(', list, ')'));
}

/// The state is the version, the fields by name, and the attributes of a Python subclass or None.
Object reduce(Call& call) {
  const ValueTable& table = table_of(class_in(call));
  const std::shared_ptr<void> value = self_of(call).object;
  PyObject* self = call.arguments[0];
  const Object fields = Object::steal(PyDict_New());
  for (const Field& field : table.fields) {
    check_status(PyDict_SetItemString(fields.get(), field.name, read(field, value.get()).get()));
  }
  const Object attributes = PyObject_HasAttrString(self, "__dict__") != 0
                                ? Object::borrow(self).attribute("__dict__")
                                : Object::none();
  const Object allocate = Object::import("copyreg").attribute("__newobj__");
  return Object::steal(Py_BuildValue("O(O)(iOO)", allocate.get(), Py_TYPE(self), table.version,
                                     fields.get(), attributes.get()));
}

Object set_state(Call& call) {
  const Class& cls = class_in(call);
  const ValueTable& table = table_of(cls);
  using Fields = std::map<std::string, Object>;
  const auto [version, fields, attributes] =
      load<std::tuple<int, Fields, Object>>(call.take(1), call);
  require(version == table.version, "this pickle of ", cls.name, " has version ", version,
          ", but this twinllm reads version ", table.version);
  require(fields.size() == table.fields.size(), "this pickle of ", cls.name, " has ", fields.size(),
          " fields, but the class has ", table.fields.size());
  std::shared_ptr<void> value = table.copy(table.prototype.get());
  for (const Field& field : table.fields) {
    require(fields.contains(field.name), "this pickle of ", cls.name, " lacks ", field.name);
    call.subject = field.name;
    write(field, value.get(), fields.at(field.name).get(), call);
  }
  finish_construction(call, std::move(value));
  if (attributes.get() != Py_None) {
    const Object dict = Object::borrow(call.arguments[0]).attribute("__dict__");
    check_status(PyDict_Update(dict.get(), attributes.get()));
  }
  return Object::none();
}

Parameter typed(const char* name, TypeName type) {
  Parameter parameter(name);
  parameter.type = type;
  return parameter;
}

Function make_method(Target target, const char* name, const char* doc, Object (*body)(Call&),
                     TypeName result, std::vector<Parameter> parameters = {}) {
  parameters.insert(parameters.begin(), "self");
  Function function{name, doc, true, std::move(parameters), result, body};
  function.set_payload(target);
  return function;
}

}  // namespace

void add_value_members(Class& cls) {
  value_types().insert(cls.type);
  const ValueTable& table = table_of(cls);
  const TypeName none = &Convert<void>::name;
  const TypeName anything = &Convert<Object>::name;
  const TypeName tuple = [](Flow) -> std::string { return "tuple[typing.Any, ...]"; };

  std::vector<Parameter> parameters;
  for (const Field& field : table.fields) {
    parameters.push_back(typed(field.name, field.type));
    if (!field.required) {
      parameters.back().make_default = [&] { return read(field, table.prototype.get()); };
    }
    const Target target{&cls, &field};
    cls.properties.push_back({make_method(target, field.name, field.doc, get_field, field.type),
                              make_method(target, field.name, field.doc, set_field, none,
                                          {typed("value", field.type)})});
  }
  const Target target{&cls};
  cls.methods.insert(
      cls.methods.end(),
      {make_method(target, "__init__", cls.doc, construct, none, parameters),
       make_method(target, "__eq__", "Compares every field.", equal, &Convert<bool>::name,
                   {typed("other", anything)}),
       make_method(target, "__repr__", "Shows every field.", repr, &Convert<std::string>::name),
       make_method(target, "__reduce__", "Serves pickle and copy.", reduce, tuple),
       make_method(target, "__setstate__", "Checks and restores a pickle.", set_state, none,
                   {typed("state", tuple)})});
}

}  // namespace twinllm::bindings
