#pragma once

#include <cstdint>
#include <vector>

namespace twinllm {

/// One position's logprobs, of the logits as the sampler was given them.
struct TokenLogProbs {
  float log_prob = 0;
  int32_t rank = 1;
  std::vector<int32_t> top_token_ids;
  std::vector<float> top_log_probs;

  bool operator==(const TokenLogProbs&) const = default;
};

}  // namespace twinllm
