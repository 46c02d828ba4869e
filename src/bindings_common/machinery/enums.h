#pragma once

#include <type_traits>

#include "bindings_common/machinery/module.h"

namespace twinllm::bindings {

/// Set when `E` is declared.
template <typename E>
inline EnumType* enum_of = nullptr;

/// Declares an `enum.Enum`. Calling the class also finds a member by its name in any letter case.
template <typename E>
class Enum {
 public:
  Enum(Module& module, const char* name, const char* doc) {
    enum_of<E> = &module.enums.emplace_back(EnumType{.name = name, .doc = doc});
  }

  Enum& member(const char* name, E value) {
    enum_of<E>->members.push_back({name, static_cast<int64_t>(value)});
    return *this;
  }
};

/// Makes the Python class, adds it to `scope` and prepares `type.look_up`.
Object install_enum(const Object& scope, EnumType& type);
/// Null unless `source` is one of the members.
const EnumType::Member* find_member(const EnumType& type, PyObject* source);
Object dump_member(const EnumType& type, int64_t value);

template <typename E>
  requires std::is_enum_v<E>
struct Convert<E> {
  static std::string name(Flow /*flow*/) {
    if (enum_of<E> == nullptr) {
      refuse_unbound(typeid(E));
    }
    return enum_of<E>->qualified_name;
  }
  static bool accepts(PyObject* source) { return find_member(*enum_of<E>, source) != nullptr; }
  static E load(PyObject* source, Call& /*call*/) {
    const EnumType::Member* member = find_member(*enum_of<E>, source);
    if (member == nullptr) {
      refuse_type(enum_of<E>->name, source);
    }
    return static_cast<E>(member->value);
  }
  static Object dump(E value) { return dump_member(*enum_of<E>, static_cast<int64_t>(value)); }
};

}  // namespace twinllm::bindings
