#pragma once

#include <cstdint>
#include <map>

#include "base/shared_setting.h"

namespace twinllm {

/// The most tokens that one request may bias, and the most that `min_tokens` may hold back.
inline constexpr int32_t kMaxBiasedTokens = 4096;

/// Token id to the amount added to its logit.
class LogitBias : public SharedSetting<std::map<int32_t, double>> {
 public:
  LogitBias() = default;
  explicit LogitBias(Given biases);
};

}  // namespace twinllm
