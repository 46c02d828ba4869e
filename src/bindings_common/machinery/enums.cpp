#include "bindings_common/machinery/enums.h"

#include <algorithm>

#include "base/error.h"
#include "bindings_common/machinery/containers.h"

namespace twinllm::bindings {
namespace {

Object look_up(const EnumType& type, const Object& value) {
  const bool is_text = PyUnicode_Check(value.get());
  const Object name =
      is_text ? Object::steal(PyObject_CallMethod(value.get(), "upper", nullptr)) : value;
  std::string choices;
  for (const EnumType::Member& member : type.members) {
    if (is_text && text_of(name.get()) == member.name) {
      return Object::borrow(member.object);
    }
    choices += concat(choices.empty() ? "" : ", ", member.name);
  }
  fail<std::invalid_argument>(repr_of(value.get()), " is not a valid ", type.name, "; choose from ",
                              choices);
}

}  // namespace

Object install_enum(const Object& scope, EnumType& type) {
  std::vector<std::pair<std::string, int64_t>> members;
  members.reserve(type.members.size());
  for (const EnumType::Member& member : type.members) {
    members.emplace_back(member.name, member.value);
  }
  const Object base = Object::import("enum").attribute("Enum");
  Object cls =
      Object::steal(PyObject_CallFunction(base.get(), "sO", type.name, dump(members).get()));
  cls.set_attribute("__module__", scope.attribute("__name__"));
  cls.set_attribute("__doc__", make_text(type.doc));
  // `DataType.HALF`, so that the repr of a value that holds a member can be evaluated.
  cls.set_attribute("__repr__", base.attribute("__str__"));
  scope.set_attribute(type.name, cls);
  for (EnumType::Member& member : type.members) {
    member.object = cls.attribute(member.name).release();
  }
  const std::array<Parameter, 1> parameters = {"value"};
  type.look_up = erase_types<void>(
      "_missing_", [&type](const Object& value) { return look_up(type, value); },
      "Finds a member by its name, in any letter case.", parameters);
  return cls;
}

const EnumType::Member* find_member(const EnumType& type, PyObject* source) {
  const auto found = std::ranges::find(type.members, source, &EnumType::Member::object);
  return found != type.members.end() ? &*found : nullptr;
}

Object dump_member(const EnumType& type, int64_t value) {
  const auto found = std::ranges::find(type.members, value, &EnumType::Member::value);
  require_state(found != type.members.end(), type.name, " has no member with the value ", value);
  return Object::borrow(found->object);
}

}  // namespace twinllm::bindings
