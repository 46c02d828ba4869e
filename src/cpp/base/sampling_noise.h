#pragma once

#include <cmath>
#include <cstdint>

#include "base/host_device.h"

namespace twinllm {

/// Number `index` of the SplitMix64 sequence that starts at `key`. A result may serve as a key.
TWINLLM_HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

/// Finite Gumbel noise in base 2: added to the `log2` of some weights, it makes each the largest
/// with a probability in proportion to its weight.
TWINLLM_HOST_DEVICE float gumbel_noise(uint64_t key, uint64_t index) {
  const auto bits = static_cast<uint32_t>(random_bits(key, index) >> 32U);
  // Winners come from the values near 0, where a float keeps all 32 bits.
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 0x1.fffffep-1F);
  return -log2f(-log1pf(-uniform));
}

}  // namespace twinllm
