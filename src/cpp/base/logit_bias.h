#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace twinllm {

/// The most tokens that one request may bias, and the most that `min_tokens` may hold back.
inline constexpr int32_t kMaxBiasedTokens = 4096;

/// Token id to the amount added to its logit. It is checked once and never changes, so all its
/// copies share it.
class LogitBias {
 public:
  using Given = std::map<int32_t, double>;

  LogitBias() = default;
  explicit LogitBias(Given biases);

  [[nodiscard]] const Given& given() const;

  bool operator==(const LogitBias& other) const { return given() == other.given(); }

 private:
  std::shared_ptr<const Given> biases_;  // Null for none.
};

}  // namespace twinllm
