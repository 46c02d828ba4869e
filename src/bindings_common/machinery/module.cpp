#include "bindings_common/machinery/module.h"

#include <map>

#include "base/error.h"
#include "bindings_common/machinery/enums.h"
#include "bindings_common/machinery/library.h"
#include "bindings_common/machinery/values.h"
#include "bindings_common/submodules.h"

namespace twinllm::bindings {
namespace {

/// Signatures use this name whatever name the file is loaded under.
constexpr std::string_view kRootName = "twinllm.bindings";

struct Entry {
  std::vector<void (*)(Module&)> declarers;
  Module module;
  Object scope;
};

/// By submodule. Never destroyed: daemon threads may be inside calls while the process exits.
std::map<std::string, Entry>& entries() {
  static auto* const entries = new std::map<std::string, Entry>;
  return *entries;
}

void install_function(const Object& scope, const std::string& owner, Function& function) {
  function.complete(owner);
  Object callable = library::make_function(scope.get(), function);
  if (PyType_Check(scope.get()) && !function.is_method) {
    callable = Object::steal(PyStaticMethod_New(callable.get()));
  }
  scope.set_attribute(function.name, callable);
}

void install_property(const Object& type, const char* owner, Property& property) {
  const auto make_accessor = [&](Function& function) {
    function.complete(owner);
    return library::make_accessor(function);
  };
  const Object getter = make_accessor(property.getter);
  const Object setter = property.setter ? make_accessor(*property.setter) : Object::none();
  type.set_attribute(property.getter.name,
                     Object::steal(PyObject_CallFunction(
                         reinterpret_cast<PyObject*>(&PyProperty_Type), "OOOs", getter.get(),
                         setter.get(), Py_None, property.getter.doc)));
}

void forbid_pickling(Class& cls) {
  const auto refuse = [](Call& call) -> Object {
    raise(PyExc_TypeError, concat("cannot pickle or copy ", type_name_of(call.arguments[0]),
                                  ": it is a handle to live state"));
  };
  cls.methods.push_back({.name = "__reduce__",
                         .doc = "Raises TypeError: a handle cannot be pickled or copied.",
                         .is_method = true,
                         .parameters = {"self"},
                         .result = [](Flow) -> std::string { return "typing.NoReturn"; },
                         .body = refuse});
}

void install_members(Class& cls) {
  const Object type = Object::borrow(reinterpret_cast<PyObject*>(cls.type));
  if (cls.value) {
    add_value_members(cls);
    type.set_attribute("__hash__", Object::none());
  } else {
    forbid_pickling(cls);
  }
  for (Function& method : cls.methods) {
    install_function(type, cls.name, method);
  }
  for (Property& property : cls.properties) {
    install_property(type, cls.name, property);
  }
}

void install_types(const std::string& submodule, Entry& entry, size_t& num_classes) {
  const std::string prefix = concat(kRootName, submodule.empty() ? "" : ".", submodule, '.');
  for (EnumType& type : entry.module.enums) {
    type.qualified_name = prefix + type.name;
    install_function(install_enum(entry.scope, type), type.name, type.look_up);
  }
  for (Class& cls : entry.module.classes) {
    require_state(num_classes < library::kMaxClasses, "raise library::kMaxClasses to bind ",
                  cls.name);
    cls.qualified_name = prefix + cls.name;
    Object type = library::add_class(entry.scope.get(), num_classes++, cls);
    cls.type = reinterpret_cast<PyTypeObject*>(type.release());
  }
}

void install_contents(Entry& entry) {
  for (Class& cls : entry.module.classes) {
    install_members(cls);
  }
  for (Function& function : entry.module.functions) {
    install_function(entry.scope, "", function);
  }
  for (const auto& [name, make] : entry.module.constants) {
    entry.scope.set_attribute(name, make());
  }
}

Object make_scope(PyObject* root, const std::string& submodule) {
  const char* doc = submodule_doc(submodule);
  if (!submodule.empty()) {
    return library::add_submodule(root, submodule.c_str(), doc);
  }
  check_status(PyModule_SetDocString(root, doc));
  return Object::borrow(root);
}

void install(PyObject* root) {
  // The classes exist once in a process, so a second import shares those of the first.
  if (const Object& first = entries()[""].scope) {
    check_status(PyDict_Merge(PyModule_GetDict(root), PyModule_GetDict(first.get()), 0));
    return;
  }
  size_t num_classes = 0;
  for (auto& [submodule, entry] : entries()) {
    for (const auto declare : entry.declarers) {
      declare(entry.module);
    }
    entry.scope = make_scope(root, submodule);
    install_types(submodule, entry, num_classes);
  }
  for (auto& [submodule, entry] : entries()) {
    install_contents(entry);
  }
}

}  // namespace

Registration::Registration(const char* submodule, void (*declare)(Module&)) {
  entries()[submodule].declarers.push_back(declare);
}

bool install_api(PyObject* root) noexcept {
  try {
    install(root);
    return true;
  } catch (...) {
    translate_exception();
    return false;
  }
}

std::map<std::string, int64_t> count_instances() {
  std::map<std::string, int64_t> counts;
  for (const auto& [submodule, entry] : entries()) {
    for (const Class& cls : entry.module.classes) {
      counts[cls.qualified_name] = cls.num_instances;
    }
  }
  return counts;
}

}  // namespace twinllm::bindings
