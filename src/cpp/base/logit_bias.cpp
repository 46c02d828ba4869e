#include "base/logit_bias.h"

#include <cmath>
#include <utility>

#include "base/error.h"

namespace twinllm {

LogitBias::LogitBias(Given biases) : SharedSetting(std::move(biases)) {
  require(std::ssize(given()) <= kMaxBiasedTokens, "logit_bias may hold at most ", kMaxBiasedTokens,
          " tokens, got ", given().size());
  for (const auto& [token, bias] : given()) {
    require(token >= 0, "logit_bias holds the negative token id ", token);
    require(std::isfinite(bias), "logit_bias must be finite, got ", bias, " for token id ", token);
  }
}

}  // namespace twinllm
