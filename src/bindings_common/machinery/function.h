#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include "bindings_common/machinery/object.h"

namespace twinllm::bindings {

/// A type may accept more as an argument than it gives as a result.
enum class Flow : uint8_t { kArgument, kResult };
/// Spells a type for signatures. Called late, once every class has its name.
using TypeName = std::string (*)(Flow);

struct Parameter {
  Parameter(const char* name) : name(name) {}  // Implicit, so that a list of names is enough.

  const char* name;
  /// Empty when the argument is required.
  std::function<Object()> make_default;
  /// Null for `self`.
  TypeName type = nullptr;
  /// Made when the module is installed, and never released.
  PyObject* default_value = nullptr;
};

struct Call;

/// A function, method or accessor with its C++ types erased. It lives as long as the process.
struct Function {
  /// The most parameters, `self` included, that the adapters are instantiated for.
  static constexpr size_t kMaxParameters = 24;

  const char* name = nullptr;
  const char* doc = nullptr;
  bool is_method = false;
  std::vector<Parameter> parameters;
  TypeName result = nullptr;
  Object (*body)(Call&) = nullptr;
  /// What `body` needs: a lambda, a member pointer or a pointer to a table.
  alignas(std::max_align_t) std::array<std::byte, 32> payload{};
  /// Starts the messages of errors in its arguments, as in `Executor.cancel_request`.
  std::string label;
  /// As in `(self, id: int) -> None`.
  std::string signature;

  template <typename T>
  void set_payload(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= sizeof(payload),
                  "a bound lambda may capture a few pointers or numbers, nothing more");
    new (payload.data()) T(value);
  }

  /// Makes the default values and spells the signature.
  void complete(const std::string& owner);

  /// Takes one object for each parameter. Returns a new reference, or null with an error set.
  PyObject* operator()(PyObject* const* arguments) const noexcept;
};

/// One call in progress.
struct Call {
  const Function& function;
  PyObject* const* arguments;
  /// The name of what is being converted, for error messages.
  const char* subject = "the result";
  /// Keeps alive what converted arguments point into.
  std::vector<std::shared_ptr<void>> owners;

  /// Argument `index`, which becomes the subject.
  PyObject* take(size_t index) {
    subject = function.parameters[index].name;
    return arguments[index];
  }

  template <typename T>
  [[nodiscard]] const T& payload() const {
    return *std::launder(reinterpret_cast<const T*>(function.payload.data()));
  }
};

/// An argument that cannot be converted. The function and the argument are named on the way out.
struct ConversionError {
  PyObject* exception_type;
  /// Continues the argument's name, as in `[3] must be int, got float`.
  std::string problem;
};

[[noreturn]] void refuse_type(const std::string& expected, PyObject* given);
[[noreturn]] void refuse_value(const std::string& expected, PyObject* given);
/// Throws `error` again, blaming item `index` of the argument.
[[noreturn]] void refuse_item(const ConversionError& error, Py_ssize_t index);

/// Sets Python's error indicator from the exception being handled.
void translate_exception() noexcept;

}  // namespace twinllm::bindings
