#include "base/sampling_config.h"

#include <cmath>

#include "base/error.h"

namespace twinllm {

void SamplingConfig::validate() const {
  require(std::isfinite(temperature) && temperature >= 0,
          "temperature must be a finite number from 0, got ", temperature);
  require(top_k >= 0, "top_k must be 0 (no limit) or more, got ", top_k);
  require(top_p > 0 && top_p <= 1, "top_p must be above 0 and at most 1, got ", top_p);
  require(min_p >= 0 && min_p <= 1, "min_p must be from 0 to 1, got ", min_p);
  require(min_tokens >= 0, "min_tokens must be 0 or more, got ", min_tokens);
  require(std::isfinite(repetition_penalty) && repetition_penalty > 0,
          "repetition_penalty must be a finite number above 0, got ", repetition_penalty);
  require(std::isfinite(presence_penalty), "presence_penalty must be finite, got ",
          presence_penalty);
  require(std::isfinite(frequency_penalty), "frequency_penalty must be finite, got ",
          frequency_penalty);
  require(num_return_sequences >= 1 && num_return_sequences <= kMaxReturnSequences,
          "num_return_sequences (n) must be from 1 to ", kMaxReturnSequences, ", got ",
          num_return_sequences);
}

}  // namespace twinllm
