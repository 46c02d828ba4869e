#pragma once

#include <array>
#include <functional>
#include <span>
#include <type_traits>
#include <utility>

#include "bindings_common/machinery/convert.h"

namespace twinllm::bindings {

/// A parameter with a default value.
template <typename T>
Parameter arg(const char* name, T value) {
  Parameter parameter(name);
  parameter.make_default = [value = std::move(value)] { return Convert<T>::dump(value); };
  return parameter;
}

/// Puts `self`, for a method, before the named parameters, and gives each of those its type.
std::vector<Parameter> make_parameters(bool is_method, std::span<const Parameter> named,
                                       std::span<const TypeName> types);

/// The result and argument types of something callable. For a method, the first argument is `self`.
template <typename R, typename... Args>
struct Signature {
  /// A copy, because making Python objects can let another thread change the original.
  using Result = std::remove_cvref_t<R>;
  static constexpr size_t kArity = sizeof...(Args);
  static constexpr std::array<TypeName, kArity> kTypes = {&ConvertFor<Args>::name...};

  /// Converts the arguments from `first` on, from left to right, and calls the payload.
  template <typename F>
  static Result apply(Call& call, size_t first) {
    return apply<F>(call, first, std::index_sequence_for<Args...>{});
  }

  template <typename F>
  static Object body(Call& call) {
    if constexpr (std::is_void_v<Result>) {
      apply<F>(call, 0);
      return Object::none();
    } else {
      return Convert<Result>::dump(apply<F>(call, 0));
    }
  }

 private:
  // Aggregates in place of std::tuple, which takes much longer to compile.
  template <size_t Index, typename Arg>
  struct Loaded {
    decltype(ConvertFor<Arg>::load(nullptr, std::declval<Call&>())) value;
  };
  template <typename... Parts>
  struct AllLoaded : Parts... {};

  template <typename F, size_t... Index>
  static Result apply(Call& call, [[maybe_unused]] size_t first,
                      std::index_sequence<Index...> /*indices*/) {
    [[maybe_unused]] AllLoaded<Loaded<Index, Args>...> loaded{
        {ConvertFor<Args>::load(call.take(first + Index), call)}...};
    return std::invoke(call.payload<F>(),
                       unwrap(static_cast<Loaded<Index, Args>&>(loaded).value)...);
  }
};

template <typename R, typename Lambda, typename... Args>
Signature<R, Args...> lambda_signature(R (Lambda::*)(Args...) const);

template <typename Self, typename Lambda>
auto signature_of(Lambda) -> decltype(lambda_signature(&Lambda::operator()));
template <typename Self, typename R, typename... Args>
Signature<R, Args...> signature_of(R (*)(Args...));
template <typename Self, typename R, typename Base, typename... Args>
Signature<R, Self&, Args...> signature_of(R (Base::*)(Args...));
template <typename Self, typename R, typename Base, typename... Args>
Signature<R, const Self&, Args...> signature_of(R (Base::*)(Args...) const);
template <typename Self, typename Member, typename Base>
  requires std::is_object_v<Member>
Signature<Member, const Self&> signature_of(Member Base::*);

/// `Self` is the bound class, which may inherit the member, or void for a plain function.
template <typename Self, typename F>
using SignatureOf = decltype(signature_of<Self>(std::declval<F>()));

/// One name for each argument but `self`. A list of any other length does not compile.
template <typename Self, typename F>
using Parameters = std::array<Parameter, SignatureOf<Self, F>::kArity - !std::is_void_v<Self>>;

template <typename Self, typename F>
Function erase_types(const char* name, F callable, const char* doc,
                     std::span<const Parameter> parameters) {
  using Types = SignatureOf<Self, F>;
  constexpr bool kIsMethod = !std::is_void_v<Self>;
  Function function{.name = name,
                    .doc = doc,
                    .is_method = kIsMethod,
                    .parameters = make_parameters(kIsMethod, parameters, Types::kTypes),
                    .result = &Convert<typename Types::Result>::name,
                    .body = &Types::template body<F>};
  function.set_payload(callable);
  return function;
}

}  // namespace twinllm::bindings
