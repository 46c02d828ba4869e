#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "base/host_device.h"
#include "base/sampling_plan.h"

namespace twinllm::kernels::sampling {

/// Stands for a logit of minus infinity or NaN, so that differences of logits are never NaN.
inline constexpr float kMasked = -FLT_MAX;

TWINLLM_HOST_DEVICE float make_finite(float logit) {
  return fminf(fmaxf(logit, kMasked), FLT_MAX);
}

TWINLLM_HOST_DEVICE bool has_bans(const PlannedRow& row) {
  return row.allowed.count + row.short_words.count + row.long_words.count > 0;
}

TWINLLM_HOST_DEVICE bool has_adjustments(const PlannedRow& row) {
  return row.num_biases + row.num_history + row.counts_last_token > 0 || has_bans(row);
}

/// The token that must be counted although the host has not seen it, or -1.
TWINLLM_HOST_DEVICE int32_t token_in_flight(const PlannedRow& row, const int32_t* last_tokens) {
  return row.counts_last_token != 0 ? last_tokens[row.slot] : -1;
}

/// `std::partition_point`, which device code lacks.
template <typename Entry, typename IsBefore>
TWINLLM_HOST_DEVICE const Entry* seek(const Entry* first, int32_t count,
                                      const IsBefore& is_before) {
  while (count > 0) {
    const int32_t half = count / 2;
    if (is_before(first[half])) {
      first += half + 1;
      count -= half + 1;
    } else {
      count = half;
    }
  }
  return first;
}

/// Walks in order over the tokens that a row biases or penalizes, from `first_token` on.
class Adjustments {
 public:
  TWINLLM_HOST_DEVICE Adjustments(const PlannedRow& row, const int32_t* lists, int32_t in_flight,
                                  int32_t first_token)
      : row_(row), in_flight_(in_flight >= first_token ? in_flight : kNoToken) {
    const auto* biases = reinterpret_cast<const TokenBias*>(lists + row.first_word);
    biases_end_ = biases + row.num_biases;
    bias_ = seek(biases, row.num_biases, [&](TokenBias bias) { return bias.token < first_token; });
    const auto* history = reinterpret_cast<const int32_t*>(biases_end_);
    history_end_ = history + row.num_history;
    history_ =
        seek(history, row.num_history, [&](int32_t word) { return token_of(word) < first_token; });
  }

  /// The next such token, or `kNoToken` after the last.
  [[nodiscard]] TWINLLM_HOST_DEVICE int32_t token() const {
    const int32_t biased = bias_ != biases_end_ ? token_of(*bias_) : kNoToken;
    const int32_t seen = history_ != history_end_ ? token_of(*history_) : kNoToken;
    const int32_t listed = biased < seen ? biased : seen;
    return listed < in_flight_ ? listed : in_flight_;
  }

  /// Returns the adjusted logit of `token()`, and moves on.
  TWINLLM_HOST_DEVICE float apply(float logit) {
    const int32_t current = token();
    if (bias_ != biases_end_ && bias_->token == current) {
      logit += bias_++->bias;
    }
    bool seen = in_flight_ == current;
    int32_t uses = seen ? 1 : 0;
    if (seen) {
      in_flight_ = kNoToken;
    }
    for (; history_ != history_end_ && token_of(*history_) == current; ++history_) {
      seen = true;
      uses += *history_ - current * kUseLimit;
    }
    if (seen) {
      logit = logit > 0 ? logit / row_.repetition_penalty : logit * row_.repetition_penalty;
    }
    if (uses > 0) {
      logit = fmaf(-row_.frequency_penalty, static_cast<float>(uses), logit);
      logit -= row_.presence_penalty;
    }
    return make_finite(logit);
  }

 private:
  TWINLLM_HOST_DEVICE static int32_t token_of(TokenBias bias) { return bias.token; }
  TWINLLM_HOST_DEVICE static int32_t token_of(int32_t word) {
    return static_cast<int32_t>(static_cast<uint32_t>(word) / kUseLimit);
  }

  const PlannedRow& row_;
  int32_t in_flight_;
  const TokenBias* bias_ = nullptr;
  const TokenBias* biases_end_ = nullptr;
  const int32_t* history_ = nullptr;
  const int32_t* history_end_ = nullptr;
};

}  // namespace twinllm::kernels::sampling
