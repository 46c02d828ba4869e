// Route, sort by slot, multiply twice and combine. Every launch has a size that the shapes alone
// decide. Atomics order the pairs within a slot, but no result depends on that order.

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/experts.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kPlainPairs = kMinTilePairs;

// A warp for each token.
template <typename T, int kWidth>
__global__ void route_kernel(const __grid_constant__ Mixture<T> p) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const int lane = threadIdx.x % kWarpSize;
  const int token = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  if (token >= p.routing.tokens) {
    return;
  }
  const WarpLogits<T> logits(p, token);
  const bool is_padding = p.routing.is_padding(token);
  float squares = 0;
  if (p.norm) {
#pragma unroll 8
    for (int i = lane * kWidth; i < p.gate_up.k; i += kWarpSize * kWidth) {
      squares += sum_of_squares(load<kWidth>(p.x[token] + i));
    }
  }
  const float scale = p.scale(sum_over_lanes(squares));
  const int expert = logits.choose(p.routing.top_k);
  const float weight = logits.weigh(expert);
  if (lane < p.routing.top_k) {
    const int slot = is_padding ? kNoSlot : p.routing.slot_of(token, expert);
    p.slots[token * p.routing.top_k + lane] = slot;
    p.weights[token * p.routing.top_k + lane] = weight;
    if (slot != kNoSlot) {
      p.count(expert);
    }
  }
  if (lane == 0) {
    p.scales[token] = scale;
  }
}

// One block, with a thread for each slot.
__global__ void __launch_bounds__(kMaxExpertSlots)
    sort_kernel(int32_t* sorted, Group* groups, const int32_t* slots, int pairs, int tile_pairs,
                int tiles) {
  using Scan = cub::BlockScan<uint64_t, kMaxExpertSlots, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int cursors[kMaxExpertSlots];
  allow_next_kernel();
  cursors[threadIdx.x] = 0;
  __syncthreads();
  wait_for_previous_kernel();
  const auto for_each_pair = [&](auto visit) {
    constexpr int kAtOnce = 8;  // Loads in flight.
    for (int first = threadIdx.x; first < pairs; first += kAtOnce * kMaxExpertSlots) {
      std::array<int, kAtOnce> own;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int pair = first + i * kMaxExpertSlots;
        own[i] = pair < pairs ? slots[pair] : kNoSlot;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (own[i] != kNoSlot) {
          visit(first + i * kMaxExpertSlots, atomicAdd(&cursors[own[i]], 1));
        }
      }
    }
  };
  for_each_pair([](int, int) {});
  __syncthreads();

  // One scan sums tiles in the high half and pairs in the low half.
  const int count = cursors[threadIdx.x];
  const int own_tiles = ceil_div(count, tile_pairs);
  uint64_t before = 0;
  uint64_t total = 0;
  Scan(scan).ExclusiveSum(static_cast<uint64_t>(own_tiles) << 32 | count, before, total);
  const Group group{static_cast<int32_t>(threadIdx.x), static_cast<int32_t>(before >> 32),
                    static_cast<int32_t>(before), count};
  cursors[threadIdx.x] = group.first;
  for (int tile = 0; tile < own_tiles; ++tile) {
    groups[group.first_tile + tile] = group;
  }
  for (int tile = (total >> 32) + threadIdx.x; tile < tiles; tile += kMaxExpertSlots) {
    groups[tile] = {};
  }
  __syncthreads();
  for_each_pair([&](int pair, int place) { sorted[place] = pair; });
}

// For float32 and for rows that are not aligned: a warp makes one column of a tile.
template <typename T, bool kGated>
__global__ void plain_product_kernel(const __grid_constant__ Mixture<T> p, int column_tiles) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const Tile tile(p, kPlainPairs, column_tiles);
  if (tile.count == 0) {
    return;
  }
  const SlotWeights<T>& weights = kGated ? p.gate_up : p.down;
  const int column = tile.column_tile * kWarps + threadIdx.x / kWarpSize;
  if (column >= weights.n) {
    return;
  }
  const int lane = threadIdx.x % kWarpSize;
  const T* top = weights.row(tile.slot, column);
  const T* bottom = weights.row(tile.slot, kGated ? weights.n + column : column);
  for (int row = 0; row < tile.count; ++row) {
    const int pair = tile.pairs[row];
    const int token = pair / p.routing.top_k;
    const T* x = kGated ? p.x[token] : p.activated_of(pair);
    float sum = 0;
    float up_sum = 0;
#pragma unroll 8
    for (int i = lane; i < weights.k; i += kWarpSize) {
      sum = fmaf(static_cast<float>(x[i]), static_cast<float>(top[i]), sum);
      up_sum = fmaf(static_cast<float>(x[i]), static_cast<float>(bottom[i]), up_sum);
    }
    sum = sum_over_lanes(sum);
    if constexpr (kGated) {
      sum = silu(sum * p.scales[token]) * sum_over_lanes(up_sum) * p.scales[token];
    }
    if (lane == 0) {
      (kGated ? p.activated_of(pair) : p.result_of(pair))[column] = static_cast<T>(sum);
    }
  }
}

// The grid is (token, columns). A token's choices are added in their own order.
template <typename T, int kWidth>
__global__ void combine_kernel(const __grid_constant__ Mixture<T> p) {
  constexpr int kAtOnce = 4;  // Loads in flight.
  allow_next_kernel();
  wait_for_previous_kernel();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kWidth;
  if (column >= p.down.n) {
    return;
  }
  T* out = p.out[blockIdx.x] + column;
  Floats<kWidth> sums = p.accumulate ? load<kWidth>(out) : Floats<kWidth>{};
  const int end = (blockIdx.x + 1) * p.routing.top_k;
  for (int first = end - p.routing.top_k; first < end; first += kAtOnce) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      // A pair without a result has a row all the same, and reading it keeps the loads unchained.
      const int pair = min(first + i, end - 1);
      const auto result = load<kWidth>(p.result_of(pair) + column);
      const float weight = p.weights[pair];
      const bool counts = (p.slots[pair] != kNoSlot) & (first + i < end);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        sums[j] = counts ? fmaf(result[j], weight, sums[j]) : sums[j];
      }
    }
  }
  store(out, sums);
}

template <typename T, bool kGated>
void multiply_plainly(const Mixture<T>& p, const TensorView& where) {
  const int column_tiles = ceil_div(kGated ? p.gate_up.n : p.down.n, kWarps);
  launch(plain_product_kernel<T, kGated>,
         {grouped_blocks(p.routing, kPlainPairs, column_tiles), kThreads}, where, p, column_tiles);
}

// More tokens would read the same experts so often that sorting pays.
bool has_few_tokens(const Routing& routing) {
  return routing.top_k <= kMaxFewTokensTopK &&
         (routing.tokens == 1 || 4 * routing.pairs() <= routing.experts);
}

}  // namespace

void experts(const ExpertsArgs& args) {
  const Routing routing(args);
  const bool aligned = has_aligned_rows(args.out) && has_aligned_rows(args.x) &&
                       has_aligned_rows(args.gate_up) && has_aligned_rows(args.down);
  const bool tiled = aligned && args.out.dtype != DataType::kFloat;
  if (tiled && has_few_tokens(routing)) {
    experts_few_tokens(args);
    return;
  }
  const int tile_pairs = tiled ? choose_tile_pairs(args) : kPlainPairs;
  dispatch_width(args.out.dtype, aligned, [&]<typename T, int kWidth>() {
    const Mixture<T> p(args);
    launch(route_kernel<T, kWidth>, {dim3(ceil_div(routing.tokens, kWarps)), kThreads}, args.out,
           p);
    launch(sort_kernel, {1, kMaxExpertSlots}, args.out, p.sorted, p.groups, p.slots,
           routing.pairs(), tile_pairs, static_cast<int>(grouped_blocks(routing, tile_pairs, 1)));
    if (tiled) {
      multiply_tiles(args, tile_pairs);
    } else {
      multiply_plainly<T, true>(p, args.out);
      multiply_plainly<T, false>(p, args.out);
    }
    const dim3 grid(routing.tokens, ceil_div(p.down.n, kThreads * kWidth));
    launch(combine_kernel<T, kWidth>, {grid, kThreads}, args.out, p);
  });
}

}  // namespace twinllm::kernels::cuda
