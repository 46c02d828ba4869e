#pragma once

#include <initializer_list>
#include <optional>

#include "base/tensor_view.h"

namespace twinllm::kernels {

/// An argument with the name that its caller knows it by. It may be absent.
struct Named {
  Named(const char* name, const TensorView& tensor) : name(name), tensor(&tensor) {}
  Named(const char* name, const std::optional<TensorView>& tensor)
      : name(name), tensor(tensor ? &*tensor : nullptr) {}

  const char* name;
  const TensorView* tensor;
};

/// Requires that `output` shares no memory with any of `others`, and that kernels can address them
/// all. Each has passed a `TensorChecker`.
void require_separate(const char* operation, const Named& output,
                      std::initializer_list<Named> others);

/// Requires a finite number that is not negative.
void require_epsilon(const char* operation, const char* name, float eps);

}  // namespace twinllm::kernels
