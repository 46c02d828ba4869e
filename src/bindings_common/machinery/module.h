#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "bindings_common/machinery/signature.h"

namespace twinllm::bindings {

/// A bound enum. It lives as long as the process.
struct EnumType {
  struct Member {
    const char* name;
    int64_t value;
    PyObject* object = nullptr;
  };

  const char* name = nullptr;
  const char* doc = nullptr;
  std::vector<Member> members;
  std::string qualified_name;
  /// Its `_missing_`, which finds a member by name.
  Function look_up;
};

/// What binding files have declared for one Python module. Nothing reaches Python until all have
/// run, so a signature or a default value may use a class that is declared later.
struct Module {
  std::list<EnumType> enums;
  std::list<Class> classes;
  std::vector<Function> functions;
  std::vector<std::pair<const char*, std::function<Object()>>> constants;

  template <typename F>
  Module& function(const char* name, F callable, const char* doc,
                   const Parameters<void, F>& parameters = {}) {
    functions.push_back(erase_types<void>(name, callable, doc, parameters));
    return *this;
  }

  template <typename T>
  Module& constant(const char* name, T value) {
    constants.emplace_back(name, [value] { return dump(value); });
    return *this;
  }
};

/// A binding file holds one of these, which names its submodule ("" for the root).
struct Registration {
  Registration(const char* submodule, void (*declare)(Module&));
};

/// Fills the extension module. Each tree's entry point calls it. False with a Python error set.
bool install_api(PyObject* root) noexcept;

/// The Python objects alive, by the qualified name of their class.
std::map<std::string, int64_t> count_instances();

}  // namespace twinllm::bindings
