// How one row of logits becomes a token, on either device.
//
// A first pass leaves a `SegmentSummary` for each segment of the row. A draw picks a segment by its
// mass and then a token within it, both with Gumbel noise, so it reads one segment again. A filter
// is a floor that logits must exceed, and only the segments that reach above it are read for it.
//
// The functions here are run by a team: one CPU thread, or all threads of a CUDA block. They reach
// the row through a `Logits` type with these members:
//
//   vocab_size(), num_segments(), segment(index), at(token)
//   is_leader()                     true for one member of the team
//   for_each_index(count, visit)    the team shares out `visit(index)`
//   for_each_token(floor, visit)    the team shares out `visit(logit, token)` above the floor; the
//                                   last segment is padded with masked tokens
//   max(value), sum(value)          of one uint64 from each member; all members get the result
//   kth_largest(k, for_each)        of the floats that `for_each(emit)` passes to `emit`
//   weigh_above(floor, scale)       redoes the mass of the segments that reach above the floor
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "base/sampling_noise.h"
#include "kernels/sampling_adjustments.h"

namespace twinllm::kernels::sampling {

inline constexpr float kMinusInfinity = -INFINITY;
/// The `scale` of temperature 1.
inline constexpr float kRawScale = std::numbers::log2e_v<float>;
/// Masses are summed as integers, so that the order, and with it the team's size, does not matter.
inline constexpr float kMassUnit = 0x1p40F;
/// Each rejection removes a uniform share of the mass, so even a million equal weights need about
/// 14 rounds. The limit only ends the loop on logits that someone changes meanwhile.
inline constexpr int32_t kMaxRounds = 128;
inline constexpr uint32_t kSignBit = 1U << 31U;

/// An integer that sorts as `value` does.
TWINLLM_HOST_DEVICE uint32_t to_order(float value) {
  const float signless_zero = value + 0.0F;
  uint32_t bits = 0;
  memcpy(&bits, &signless_zero, sizeof(bits));
  return bits >= kSignBit ? ~bits : bits | kSignBit;
}

TWINLLM_HOST_DEVICE float from_order(uint32_t order) {
  const uint32_t bits = order >= kSignBit ? order - kSignBit : ~order;
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

/// A value and its index in one integer, which is larger for a larger value, then a lower index.
TWINLLM_HOST_DEVICE uint64_t ranked(float value, int32_t index) {
  return uint64_t{to_order(value)} << 32U | ~static_cast<uint32_t>(index);
}
TWINLLM_HOST_DEVICE float value_of(uint64_t pair) {
  return from_order(pair >> 32U);
}
TWINLLM_HOST_DEVICE int32_t index_of(uint64_t pair) {
  return static_cast<int32_t>(~pair);
}

/// The floor that keeps `value` and everything above it.
TWINLLM_HOST_DEVICE float floor_under(float value) {
  // Never a denormal, which a CPU thread may be set to read as 0.
  return fabsf(value) <= FLT_MIN ? -2 * FLT_MIN : nextafterf(value, kMinusInfinity);
}

/// The largest `score(index)` below `count`, ranked.
template <typename Logits, typename Score>
TWINLLM_HOST_DEVICE uint64_t find_best(Logits& logits, int32_t count, const Score& score) {
  uint64_t best = ranked(kMinusInfinity, 0);
  logits.for_each_index(count, [&](int32_t index) {
    const uint64_t pair = ranked(score(index), index);
    best = pair > best ? pair : best;
  });
  return logits.max(best);
}

template <typename Logits>
TWINLLM_HOST_DEVICE uint64_t find_top_segment(Logits& logits) {
  return find_best(logits, logits.num_segments(),
                   [&](int32_t index) { return logits.segment(index).max; });
}

/// The token of a segment with the largest `score(token)`.
template <typename Logits, typename Score>
TWINLLM_HOST_DEVICE int32_t find_token(Logits& logits, int32_t segment, const Score& score) {
  const int32_t first = segment * kSegmentTokens;
  const int32_t left = logits.vocab_size() - first;
  return first + index_of(find_best(logits, left < kSegmentTokens ? left : kSegmentTokens,
                                    [&](int32_t offset) { return score(first + offset); }));
}

/// A floor that at least `count` logits exceed and, as a rule, few more.
template <typename Logits>
TWINLLM_HOST_DEVICE float rough_floor(Logits& logits, int32_t count) {
  if (count > logits.num_segments()) {
    return kMinusInfinity;
  }
  return floor_under(logits.kth_largest(count, [&](const auto& emit) {
    logits.for_each_index(logits.num_segments(),
                          [&](int32_t index) { emit(logits.segment(index).max); });
  }));
}

template <typename Logits>
TWINLLM_HOST_DEVICE float top_k_floor(Logits& logits, int32_t top_k) {
  const float floor = rough_floor(logits, top_k);
  return floor_under(logits.kth_largest(top_k, [&](const auto& emit) {
    logits.for_each_token(floor, [&](float logit, int32_t /*token*/) { emit(logit); });
  }));
}

/// The tokens above `floor`, each with the weight `2^((logit - top) * scale)`.
struct Distribution {
  float top;
  float scale;
  float floor;
};

template <typename Logits>
TWINLLM_HOST_DEVICE float total_mass(Logits& logits, const Distribution& kept) {
  uint64_t total = 0;
  logits.for_each_index(logits.num_segments(), [&](int32_t index) {
    const SegmentSummary segment = logits.segment(index);
    if (segment.max > kept.floor) {
      const float mass = segment.mass * exp2f((segment.max - kept.top) * kept.scale);
      total += static_cast<uint64_t>(mass * kMassUnit);
    }
  });
  return static_cast<float>(logits.sum(total)) / kMassUnit;
}

template <typename Logits>
TWINLLM_HOST_DEVICE int32_t draw(Logits& logits, const Distribution& kept, uint64_t key) {
  const int32_t chosen = index_of(find_best(logits, logits.num_segments(), [&](int32_t index) {
    const SegmentSummary segment = logits.segment(index);
    if (segment.max <= kept.floor) {
      return kMinusInfinity;
    }
    return (segment.max - kept.top) * kept.scale + log2f(segment.mass) +
           gumbel_noise(key, kMaxVocabSize + index);
  }));
  const float top = logits.segment(chosen).max;
  return find_token(logits, chosen, [&](int32_t token) {
    const float logit = logits.at(token);
    const float score = (logit - top) * kept.scale + gumbel_noise(key, token);
    return logit > kept.floor ? score : kMinusInfinity;
  });
}

/// Top-p keeps a token when the likelier ones hold less than `top_p` of the mass. A draw that fails
/// this rules out every token that is no likelier, and the next draw is among the rest.
template <typename Logits>
TWINLLM_HOST_DEVICE int32_t draw_top_p(Logits& logits, Distribution kept, const PlannedRow& row) {
  const float limit = row.top_p * total_mass(logits, kept);
  int32_t token = 0;
  for (int32_t round = 0; round < kMaxRounds; ++round) {
    token = draw(logits, kept, random_bits(row.noise_key, round));
    kept.floor = logits.at(token);
    if (kept.floor == kept.top) {
      break;
    }
    logits.weigh_above(kept.floor, kept.scale);
    if (total_mass(logits, kept) < limit) {
      break;
    }
  }
  return token;
}

/// `logits` are adjusted, and summarized at the row's scale; a greedy row needs no masses.
template <typename Logits>
TWINLLM_HOST_DEVICE int32_t choose_token(Logits& logits, const PlannedRow& row) {
  const uint64_t top = find_top_segment(logits);
  if (row.task == RowTask::kGreedy) {
    return find_token(logits, index_of(top), [&](int32_t token) { return logits.at(token); });
  }
  Distribution kept{value_of(top), row.scale, floor_under(value_of(top) - row.min_p_gap)};
  if (row.top_k > 0) {
    kept.floor = fmaxf(kept.floor, top_k_floor(logits, row.top_k));
  }
  if (kept.floor > kMinusInfinity) {
    logits.weigh_above(kept.floor, kept.scale);
  }
  return row.top_p < 1 ? draw_top_p(logits, kept, row)
                       : draw(logits, kept, random_bits(row.noise_key, 0));
}

TWINLLM_HOST_DEVICE void publish(int32_t token, const PlannedRow& row, int32_t* last_tokens,
                                 SampledToken* results) {
  results[row.result].token = token;
  if (row.slot >= 0) {
    last_tokens[row.slot] = token;
  }
}

/// `logits` are raw, and summarized at `kRawScale`.
template <typename Logits>
TWINLLM_HOST_DEVICE void report_logprobs(Logits& logits, int32_t token, int32_t num_top,
                                         SampledToken& result) {
  const float top = value_of(find_top_segment(logits));
  const float log_mass = logf(total_mass(logits, {top, kRawScale, kMinusInfinity}));
  const auto logprob = [&](float logit) {
    return logit == kMasked ? kMinusInfinity : logit - top - log_mass;
  };

  const float own = logits.at(token);
  uint32_t count = 0;
  logits.for_each_token(floor_under(own), [&](float logit, int32_t other) {
    count += static_cast<uint32_t>(other < token ? logit >= own : logit > own);
  });
  const uint64_t likelier = logits.sum(count);
  if (logits.is_leader()) {
    result.logprob = logprob(own);
    result.rank = static_cast<int32_t>(likelier) + 1;
    result.num_top = num_top;
  }

  const float floor = num_top > 0 ? rough_floor(logits, num_top) : kMinusInfinity;
  uint64_t previous = UINT64_MAX;
  for (int32_t place = 0; place < num_top; ++place) {
    uint64_t best = ranked(kMinusInfinity, 0);
    logits.for_each_token(floor, [&](float logit, int32_t other) {
      const uint64_t pair = ranked(logit, other);
      best = pair > best && pair < previous ? pair : best;
    });
    previous = logits.max(best);
    if (logits.is_leader()) {
      result.top[place] = {index_of(previous), logprob(value_of(previous))};
    }
  }
}

}  // namespace twinllm::kernels::sampling
