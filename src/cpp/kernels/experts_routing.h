// What both devices must agree on: who goes to which expert, and where that is noted. A pair is a
// token with one of its choices, and has the number `token * top_k + choice`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/host_device.h"
#include "base/rounding.h"
#include "kernels/experts.h"

namespace twinllm::kernels {

/// Higher logits give lower keys, and NaN the lowest, as in torch.topk. The lowest 8 bits are the
/// same for all 16-bit logits of one sign.
TWINLLM_HOST_DEVICE uint32_t descending_key(float logit) {
  const float canonical = logit + 0.0F;  // Not -0.
  uint32_t bits = 0;
  memcpy(&bits, &canonical, sizeof(bits));
  if ((bits & 0x7fffffffU) > 0x7f800000U) {
    return 0;
  }
  return bits >> 31U != 0 ? bits : bits ^ 0x7fffffffU;
}

/// An expert's tokens are dealt to its `replicas`, of which `slot` here serves `[first, last)`.
struct Share {
  int32_t slot;
  int32_t first;
  int32_t last;
  int32_t replicas;
};

inline constexpr int32_t kNoSlot = -1;

struct Routing {
  explicit Routing(const ExpertsArgs& args)
      : tokens(static_cast<int>(args.x.shape[0])),
        experts(static_cast<int>(args.logits.shape[1])),
        slots(static_cast<int>(args.down.shape[0])),
        top_k(args.top_k),
        renormalize(args.renormalize),
        shares(args.shares ? args.shares->as<const Share>() : nullptr),
        counts(args.counts ? args.counts->as<int64_t>() : nullptr),
        kv_indices(args.plan != nullptr ? args.plan->kv_indices : nullptr),
        positions(args.plan != nullptr ? args.plan->positions : nullptr) {}

  [[nodiscard]] TWINLLM_HOST_DEVICE int pairs() const { return tokens * top_k; }

  [[nodiscard]] TWINLLM_HOST_DEVICE bool is_padding(int token) const {
    return kv_indices != nullptr && kv_indices[token] < 0;
  }

  /// `kNoSlot` if another rank computes this pair.
  [[nodiscard]] TWINLLM_HOST_DEVICE int slot_of(int token, int expert) const {
    if (shares == nullptr) {
      return expert;
    }
    // Even over the rows of a step, and over the steps of one sequence.
    const uint32_t turn = static_cast<uint32_t>(token) * 0x9e3779b1U +
                          (positions != nullptr ? positions[token] * 0x85ebca6bU : 0);
    const Share share = shares[expert];
    const auto replica = static_cast<int32_t>(int64_t{turn} * share.replicas >> 32);
    const bool is_here = share.first <= replica && replica < share.last;
    return is_here && share.slot >= 0 && share.slot < slots ? share.slot : kNoSlot;
  }

  int tokens;
  int experts;
  int slots;
  int top_k;
  bool renormalize;
  const Share* shares;
  int64_t* counts;
  const int32_t* kv_indices;
  const int32_t* positions;
};

/// The pairs of one slot, which a GPU takes a tile at a time. Each tile has a copy.
struct alignas(16) Group {
  int32_t slot;
  int32_t first_tile;
  int32_t first;  // In the sorted order.
  int32_t count;  // 0 for a tile that is not needed.
};

inline constexpr int64_t kMinTilePairs = 8;

constexpr int64_t max_tiles(int64_t pairs, int64_t slots, int64_t tile_pairs) {
  return std::min(pairs, slots + pairs / tile_pairs);
}

/// Where the parts of the workspace start, in bytes.
struct ExpertsLayout {
  static constexpr int64_t kAlignment = 256;

  ExpertsLayout(const TensorView& down, int64_t tokens, int64_t top_k) {
    const int64_t pairs = tokens * top_k;
    const auto take = [this](int64_t size) {
      bytes += round_up(size, kAlignment);
      return bytes - round_up(size, kAlignment);
    };
    activated = take(pairs * down.shape[2] * size_of(down.dtype));
    results = take(pairs * down.shape[1] * size_of(down.dtype));
    slots = take(pairs * 4);
    weights = take(pairs * 4);
    sorted = take(pairs * 4);
    scales = take(tokens * 4);
    groups = take(max_tiles(pairs, down.shape[0], kMinTilePairs) * int64_t{sizeof(Group)});
    bytes += kAlignment;  // The workspace may start anywhere.
  }

  int64_t bytes = 0;
  int64_t activated;
  int64_t results;
  int64_t slots;
  int64_t weights;
  int64_t sorted;
  int64_t scales;
  int64_t groups;
};

template <typename T>
T* workspace_part(const TensorView& workspace, int64_t offset) {
  const auto address = reinterpret_cast<intptr_t>(workspace.data);
  const int64_t skipped = round_up(address, ExpertsLayout::kAlignment) - address;
  return reinterpret_cast<T*>(workspace.as<std::byte>() + skipped + offset);
}

}  // namespace twinllm::kernels
