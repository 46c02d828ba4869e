#include "base/logit_bias.h"

#include <cmath>
#include <utility>

#include "base/error.h"

namespace twinllm {

LogitBias::LogitBias(Given biases) {
  require(std::ssize(biases) <= kMaxBiasedTokens, "logit_bias may hold at most ", kMaxBiasedTokens,
          " tokens, got ", biases.size());
  for (const auto& [token, bias] : biases) {
    require(token >= 0, "logit_bias holds the negative token id ", token);
    require(std::isfinite(bias), "logit_bias must be finite, got ", bias, " for token id ", token);
  }
  if (!biases.empty()) {
    biases_ = std::make_shared<const Given>(std::move(biases));
  }
}

const LogitBias::Given& LogitBias::given() const {
  static const auto* const none = new Given;  // Never destroyed: a step may outlast `main`.
  return biases_ ? *biases_ : *none;
}

}  // namespace twinllm
