#pragma once

#include <memory>
#include <utility>

namespace twinllm {

/// The base of a long setting. It is checked once and never changes, so all its copies share it.
template <typename Container>
class SharedSetting {
 public:
  using Given = Container;

  [[nodiscard]] const Given& given() const {
    static const auto* const none = new Given;  // Never destroyed: a step may outlast `main`.
    return given_ ? *given_ : *none;
  }

  bool operator==(const SharedSetting& other) const { return given() == other.given(); }

 protected:
  SharedSetting() = default;
  explicit SharedSetting(Given given)
      : given_(given.empty() ? nullptr : std::make_shared<const Given>(std::move(given))) {}

 private:
  std::shared_ptr<const Given> given_;  // Null for none.
};

}  // namespace twinllm
