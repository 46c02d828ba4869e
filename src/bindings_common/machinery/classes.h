#pragma once

#include <memory>
#include <span>
#include <type_traits>

#include "bindings_common/machinery/module.h"

namespace twinllm::bindings {

template <typename Member>
void load_field(void* member, PyObject* source, Call& call) {
  *static_cast<Member*>(member) = load<Member>(source, call);
}

template <typename Member>
Object dump_field(const void* member) {
  return Convert<Member>::dump(*static_cast<const Member*>(member));
}

/// What the declarations of value classes and handle classes share.
template <typename Derived, typename T>
class ClassDeclaration {
 public:
  /// `callable` is a member function, or takes the object as its first argument.
  template <typename F>
  Derived& method(const char* name, F callable, const char* doc,
                  const Parameters<T, F>& parameters = {}) {
    class_of<T>->methods.push_back(erase_types<T>(name, callable, doc, parameters));
    return derived();
  }

  template <typename F>
  Derived& static_method(const char* name, F callable, const char* doc,
                         const Parameters<void, F>& parameters = {}) {
    class_of<T>->methods.push_back(erase_types<void>(name, callable, doc, parameters));
    return derived();
  }

  /// `getter` may also be a data member.
  template <typename Getter>
  Derived& property(const char* name, Getter getter, const char* doc) {
    static_assert(SignatureOf<T, Getter>::kArity == 1);
    class_of<T>->properties.push_back({erase_types<T>(name, getter, doc, {})});
    return derived();
  }

 private:
  friend Derived;

  ClassDeclaration(Module& module, const char* name, const char* doc) {
    class_of<T> = &module.classes.emplace_back(Class{.name = name, .doc = doc});
  }

  Derived& derived() { return static_cast<Derived&>(*this); }
};

/// Declares an aggregate with `operator==` and, if it has ranges to check, `validate() const`.
/// Its fields give it a constructor, checked setters, equality, a repr, copies and pickles. Its
/// methods must not change it.
template <typename T>
class ValueClass : public ClassDeclaration<ValueClass<T>, T> {
 public:
  /// Raise `version` when the fields change, so that older pickles are refused by name.
  ValueClass(Module& module, const char* name, const char* doc, int version = 1)
      : ClassDeclaration<ValueClass, T>(module, name, doc) {
    class_of<T>->value = ValueTable{version, std::make_shared<T>(), copy, validate, equal};
  }

  /// Its default is the member's.
  template <typename Member, typename Base>
  ValueClass& field(const char* name, Member Base::* member, const char* doc) {
    return add_field<Member>(name, member, doc, false);
  }

  template <typename Member, typename Base>
  ValueClass& required_field(const char* name, Member Base::* member, const char* doc) {
    return add_field<Member>(name, member, doc, true);
  }

 private:
  template <typename Member>
  ValueClass& add_field(const char* name, Member T::* member, const char* doc, bool required) {
    ValueTable& table = *class_of<T>->value;
    const T& prototype = cast(table.prototype.get());
    const ptrdiff_t offset = reinterpret_cast<const std::byte*>(&(prototype.*member)) -
                             reinterpret_cast<const std::byte*>(&prototype);
    table.fields.push_back({name, doc, required, offset, &Convert<Member>::name,
                            &load_field<Member>, &dump_field<Member>});
    return *this;
  }

  static const T& cast(const void* value) { return *static_cast<const T*>(value); }
  static std::shared_ptr<void> copy(const void* value) { return std::make_shared<T>(cast(value)); }
  static bool equal(const void* left, const void* right) { return cast(left) == cast(right); }
  static void validate([[maybe_unused]] const void* value) {
    if constexpr (requires(const T& object) { object.validate(); }) {
      cast(value).validate();
    }
  }
};

/// Declares a class with state. It compares by identity and cannot be pickled or copied.
template <typename T>
class HandleClass : public ClassDeclaration<HandleClass<T>, T> {
 public:
  HandleClass(Module& module, const char* name, const char* doc)
      : ClassDeclaration<HandleClass, T>(module, name, doc) {}

  /// `factory` returns a `std::shared_ptr<T>`. Without one, Python cannot make the class.
  template <typename F>
  HandleClass& constructor(F factory, const Parameters<void, F>& parameters = {}) {
    Function function{.name = "__init__",
                      .doc = class_of<T>->doc,
                      .is_method = true,
                      .parameters = make_parameters(true, parameters, SignatureOf<void, F>::kTypes),
                      .result = &Convert<void>::name,
                      .body = &construct<F>};
    function.set_payload(factory);
    class_of<T>->methods.push_back(std::move(function));
    return *this;
  }

  using ClassDeclaration<HandleClass, T>::property;

  template <typename Getter, typename Setter>
  HandleClass& property(const char* name, Getter getter, Setter setter, const char* doc) {
    const Parameters<T, Setter> parameters = {"value"};
    property(name, getter, doc);
    class_of<T>->properties.back().setter = erase_types<T>(name, setter, doc, parameters);
    return *this;
  }

  /// Leaving a `with` block calls `close` on the object.
  template <typename F>
  HandleClass& context_manager(F close) {
    const auto enter = [](std::shared_ptr<T> self) { return self; };
    const auto exit = [close](T& self, const Object&, const Object&, const Object&) {
      std::invoke(close, self);
    };
    return this->method("__enter__", enter, "Returns this object.")
        .method("__exit__", exit, "Closes this object.", {"exc_type", "exc_value", "traceback"});
  }

 private:
  template <typename F>
  static Object construct(Call& call) {
    // Checked before the factory runs too, since that may be costly or have effects.
    blank_instance_of(*class_of<T>, call.take(0));
    std::shared_ptr<T> object = SignatureOf<void, F>::template apply<F>(call, 1);
    initialise(*class_of<T>, call.take(0), std::move(object));
    return Object::none();
  }
};

}  // namespace twinllm::bindings
