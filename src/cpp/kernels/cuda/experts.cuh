#pragma once

#include "kernels/cuda/elementwise.cuh"
#include "kernels/experts_routing.h"

namespace twinllm::kernels::cuda {

/// One of an expert's two matrices, for every slot.
template <typename T>
struct SlotWeights {
  const T* data;
  int64_t slot_stride;
  int n;  // Output columns, each of which has two rows when gated.
  int k;

  SlotWeights(const TensorView& weights, bool gated)
      : data(weights.as<const T>()),
        slot_stride(weights.strides[0]),
        n(static_cast<int>(weights.shape[1] / (gated ? 2 : 1))),
        k(static_cast<int>(weights.shape[2])) {}

  __device__ const T* row(int slot, int index) const {
    return data + slot * slot_stride + int64_t{index} * k;
  }
};

/// `ExpertsArgs` as a kernel takes them.
template <typename T>
struct Mixture {
  Routing routing;
  Rows<T> out;
  Rows<const T> x;
  Rows<const T> logits;
  SlotWeights<T> gate_up;
  SlotWeights<T> down;
  float norm_eps;
  bool norm;
  bool accumulate;

  T* activated;     // [pair, width]
  T* results;       // [pair, hidden]
  int32_t* slots;   // [pair]
  float* weights;   // [pair]
  int32_t* sorted;  // Pairs, slot by slot.
  float* scales;    // [token]
  Group* groups;    // [tile]

  explicit Mixture(const ExpertsArgs& args)
      : routing(args),
        out(args.out),
        x(args.x),
        logits(args.logits),
        gate_up(args.gate_up, true),
        down(args.down, false),
        norm_eps(args.norm_eps.value_or(0)),
        norm(args.norm_eps.has_value()),
        accumulate(args.accumulate) {
    const ExpertsLayout layout(args.down, routing.tokens, routing.top_k);
    activated = workspace_part<T>(args.workspace, layout.activated);
    results = workspace_part<T>(args.workspace, layout.results);
    slots = workspace_part<int32_t>(args.workspace, layout.slots);
    weights = workspace_part<float>(args.workspace, layout.weights);
    sorted = workspace_part<int32_t>(args.workspace, layout.sorted);
    scales = workspace_part<float>(args.workspace, layout.scales);
    groups = workspace_part<Group>(args.workspace, layout.groups);
  }

  __device__ T* activated_of(int pair) const { return activated + int64_t{pair} * down.k; }
  __device__ T* result_of(int pair) const { return results + int64_t{pair} * down.n; }

  /// What the products of a token with this sum of squares are multiplied by.
  __device__ float scale(float squares) const {
    return norm ? rsqrtf(__fdividef(squares, static_cast<float>(gate_up.k)) + norm_eps) : 1.0F;
  }

  __device__ void count(int expert) const {
    if (routing.counts != nullptr) {
      atomicAdd(reinterpret_cast<unsigned long long*>(routing.counts) + expert, 1ULL);
    }
  }
};

/// One token's logits, spread over a warp.
template <typename T>
class WarpLogits {
 public:
  __device__ WarpLogits(const Mixture<T>& p, int token)
      : routing_(p.routing), row_(p.logits[token]) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const float logit = logit_of(min(expert_at(i), routing_.experts - 1));
      logits_[i] = expert_at(i) < routing_.experts ? logit : -INFINITY;
    }
  }

  /// The expert that comes in place `lane`, in the first `choices` lanes. Ties go to the lower id.
  __device__ int choose(int choices) const {
    std::array<Key, kPerLane> keys;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const Key key = descending_key(logits_[i]);
      keys[i] = (sizeof(Key) == 8 ? key * kMaxExperts : key & ~Key{kMaxExperts - 1}) | expert_at(i);
    }
    Key floor = 0;
    int chosen = 0;
    for (int choice = 0; choice < choices; ++choice, ++floor) {
      // Keys that were taken lie below the floor, and so wrap around to the far end.
      Key nearest = keys[0] - floor;
#pragma unroll
      for (int i = 1; i < kPerLane; ++i) {
        nearest = min(nearest, keys[i] - floor);
      }
      floor += least_of_warp(nearest);
      chosen = choice == lane() ? static_cast<int>(floor % kMaxExperts) : chosen;
    }
    return chosen;
  }

  /// The weight of each lane's expert, given `choose(top_k)`.
  __device__ float weigh(int chosen) const {
    const float logit = logit_of(chosen);
    const float highest = __shfl_sync(kAllLanes, logit, 0);
    const float odds = lane() < routing_.top_k ? __expf(logit - highest) : 0.0F;
    float total = odds;
    if (!routing_.renormalize) {
      total = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        total += __expf(logits_[i] - highest);
      }
    }
    return odds / sum_over_lanes(total);
  }

 private:
  static constexpr int kPerLane = kMaxExperts / kWarpSize;
  /// The order of a logit, with its expert in the lowest bits.
  using Key = std::conditional_t<sizeof(T) == 2, unsigned, unsigned long long>;

  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  static __device__ int expert_at(int i) { return i * kWarpSize + lane(); }

  // Volatile, to get past L1: it may hold an earlier layer's logits in a kernel that has not
  // waited.
  __device__ float logit_of(int expert) const {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    const Bits bits = *reinterpret_cast<const volatile Bits*>(row_ + expert);
    T logit;
    memcpy(&logit, &bits, sizeof(logit));
    return static_cast<float>(logit);
  }

  static __device__ Key least_of_warp(Key key) {
    if constexpr (sizeof(Key) == 4) {
      return __reduce_min_sync(kAllLanes, key);
    } else {
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        key = min(key, __shfl_xor_sync(kAllLanes, key, distance));
      }
      return key;
    }
  }

  const Routing& routing_;
  const T* row_;
  Floats<kPerLane> logits_;
};

/// The part of a grouped product that one block makes: some columns for some pairs of one slot.
struct Tile {
  int slot;
  int column_tile;
  const int32_t* pairs;
  int count = 0;  // Of pairs; 0 if the block is not needed.

  /// Blocks that read the same weights are neighbours, so that L2 serves all but the first.
  template <typename T>
  __device__ Tile(const Mixture<T>& p, int tile_pairs, int column_tiles) {
    const Group group = p.groups[blockIdx.x / column_tiles];
    if (group.count > 0) {
      const int tiles = ceil_div(group.count, tile_pairs);
      const int index = blockIdx.x - group.first_tile * column_tiles;
      const int first = index % tiles * tile_pairs;
      slot = group.slot;
      column_tile = index / tiles;
      pairs = p.sorted + group.first + first;
      count = min(tile_pairs, group.count - first);
    }
  }
};

/// The blocks of a grouped product, however the pairs fall.
inline unsigned grouped_blocks(const Routing& routing, int tile_pairs, int column_tiles) {
  const int64_t blocks = max_tiles(routing.pairs(), routing.slots, tile_pairs) * column_tiles;
  require(blocks < int64_t{1} << 31, "experts: ", routing.tokens,
          " tokens are too many for experts of this size; pass fewer at a time");
  return static_cast<unsigned>(blocks);
}

// These take aligned 16-bit tensors only.

/// All of `experts`, with each pair reading its expert by itself.
void experts_few_tokens(const ExpertsArgs& args);
inline constexpr int kMaxFewTokensTopK = 16;

/// The pairs in a tile that suit this call.
int choose_tile_pairs(const ExpertsArgs& args);
/// Fills `results` from pairs that are sorted into such tiles.
void multiply_tiles(const ExpertsArgs& args, int tile_pairs);

}  // namespace twinllm::kernels::cuda
