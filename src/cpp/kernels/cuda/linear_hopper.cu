// A product with up to a few hundred tokens. The weights are the 64-row operand of the matrix
// instruction, since its other side can be as narrow as the batch. One thread feeds a ring with the
// copy engine; the blocks of a cluster split the sum and add up their parts in shared memory.

#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMaxStages = 16;
constexpr int kMaxSplits = 8;
constexpr int kRowBytes = kHopperStep * 2;

// As many as the registers allow.
constexpr int max_warpgroups(int tokens) {
  return tokens <= 128 ? 4 : tokens <= 192 ? 3 : 2;
}

// Shared memory holds the ring, which the sums replace in the end, and after it the `Notes`.
struct Tile {
  int rows;
  int tokens;
  int splits;
  int stages;

  __host__ __device__ int stage_bytes() const { return (rows + tokens) * kRowBytes; }
  /// Sums for each token; the padding spreads a warp's writes over all banks.
  __host__ __device__ int pitch() const { return rows + 4; }
  __host__ __device__ int notes_offset() const {
    return std::max(stages * stage_bytes(), tokens * pitch() * 4);
  }
};

template <int kTokens>
struct Notes {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  float squares[kTokens];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int kTokens>
struct Block {
  const Linear<T>& p;
  Tile tile;
  char* ring;
  Notes<kTokens>& notes;
  int rank = blockIdx.x;
  int first_column = blockIdx.y * p.columns_of(tile.rows);
  int first_token = blockIdx.z * kTokens;
  int first_step = ceil_div(p.k, kHopperStep) * rank / tile.splits;
  int steps = ceil_div(p.k, kHopperStep) * (rank + 1) / tile.splits - first_step;
  int workers = tile.rows / kWarpgroupRows * kWarpgroupSize;

  __device__ char* weights_in(int stage) const { return ring + stage * tile.stage_bytes(); }
  __device__ char* tokens_in(int stage) const { return weights_in(stage) + tile.rows * kRowBytes; }

  // The weights come as two boxes, so that gates and ups can be far apart.
  __device__ void feed(const CUtensorMap& weight, const CUtensorMap& x) const {
    const int half = tile.rows / 2;
    const int second_row = first_column + (p.gated ? p.n : half);
    const uint64_t weight_policy = gridDim.z == 1 ? read_once_policy() : normal_policy();
    const uint64_t token_policy = normal_policy();
    const auto element = [&](int step) { return (first_step + step) * kHopperStep; };
    const auto fetch_weights = [&](int stage, int step) {
      Barrier& full = notes.full[stage];
      arrive_expecting(full, tile.stage_bytes());
      copy_box(weights_in(stage), weight, first_column, element(step), full, weight_policy);
      copy_box(weights_in(stage) + half * kRowBytes, weight, second_row, element(step), full,
               weight_policy);
    };
    const auto fetch_tokens = [&](int stage, int step) {
      copy_box(tokens_in(stage), x, first_token, element(step), notes.full[stage], token_policy);
    };

    prefetch_tensor_map(x);
    if (!p.prefetch) {
      wait_for_previous_kernel();
    }
    const int first_lap = min(tile.stages, steps);
    for (int step = 0; step < first_lap; ++step) {
      fetch_weights(step, step);
    }
    wait_for_previous_kernel();
    for (int step = 0; step < first_lap; ++step) {
      fetch_tokens(step, step);
    }
    RingCursor cursor;
    for (int step = first_lap; step < steps; ++step, cursor.advance(tile.stages)) {
      notes.empty[cursor.stage].wait(cursor.parity);
      fetch_weights(cursor.stage, step);
      fetch_tokens(cursor.stage, step);
    }
  }

  // Runs of eight lanes take one token each. The swizzle only reorders a token's own elements.
  static constexpr int kSquareSlots = kTokens / 16;

  __device__ int token_of_slot(int slot) const { return (slot * workers + threadIdx.x) / 8; }

  __device__ void multiply() const {
    Floats<kTokens / 2> sums{};
    Floats<kSquareSlots> squares{};
    const int warpgroup = warpgroup_index();
    RingCursor cursor;
    int previous_stage = -1;
    pin(sums);
    wait_for_previous_kernel();
    for (int step = 0; step < steps; ++step, cursor.advance(tile.stages)) {
      const char* tokens = tokens_in(cursor.stage);
      const uint64_t a = tile_descriptor(shared_address(weights_in(cursor.stage)) +
                                         warpgroup * kWarpgroupRows * kRowBytes);
      const uint64_t b = tile_descriptor(shared_address(tokens));
      notes.full[cursor.stage].wait(cursor.parity);
      begin_products();
#pragma unroll
      for (int piece = 0; piece < kRowBytes / 16; piece += 2) {
        wgmma<T>(sums, a + piece, b + piece);
      }
      commit_products();
      wait_for_products<1>();
      if (previous_stage >= 0) {
        notes.empty[previous_stage].arrive_as_warp();
      }
      previous_stage = cursor.stage;
#pragma unroll
      for (int slot = 0; slot < kSquareSlots; ++slot) {
        if (p.norm && token_of_slot(slot) < kTokens) {
          const auto* pieces = reinterpret_cast<const T*>(tokens);
          squares[slot] += sum_of_squares(load<8>(pieces + (slot * workers + threadIdx.x) * 8));
        }
      }
    }
    wait_for_products<0>();
    pin(sums);
    sync_at(1, workers);
    write(sums, squares);
  }

  __device__ void write(const Floats<kTokens / 2>& sums,
                        const Floats<kSquareSlots>& squares) const {
    const int row = threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
    float* mine = reinterpret_cast<float*>(ring) + threadIdx.x % 4 * 2 * tile.pitch() + row;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      mine[(i / 4 * 8 + i % 2) * tile.pitch() + i % 4 / 2 * 8] = sums[i];
    }
#pragma unroll
    for (int slot = 0; slot < kSquareSlots; ++slot) {
      if (p.norm && token_of_slot(slot) < kTokens) {
        const float total = sum_over_lanes(squares[slot], 8);
        if (threadIdx.x % 8 == 0) {
          notes.squares[token_of_slot(slot)] = total;
        }
      }
    }
  }

  // Adds up the cluster's parts. A thread keeps its columns and walks through the tokens, several
  // at a time, since each load is a round trip to another block or to L2.
  template <int kSplits, bool kGated>
  __device__ void finish() const {
    constexpr int kWidth = 4;  // Output columns.
    constexpr int kAtOnce = kSplits == 1 ? 4 : kSplits <= 4 && kTokens > 32 ? 2 : 1;
    using Values = Packed<T, kWidth>;
    const int lanes = (kGated ? tile.rows / 2 : tile.rows) / kWidth;
    const int column = threadIdx.x % lanes * kWidth;
    const int stride = (kGated ? 16 : 8) * tile.splits;
    const bool active = threadIdx.x < workers && first_column + column < p.n;
    const int tokens = active ? min(kTokens, p.tokens - first_token) : 0;
    const int own_token = threadIdx.x / lanes * tile.splits + rank;
    T* out = p.out[first_token] + first_column + column;
    const auto fetch_earlier = [&](int first) {
      std::array<Values, kAtOnce> earlier{};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (p.accumulate && first + i * stride < tokens) {
          earlier[i] = *reinterpret_cast<Values*>(out + (first + i * stride) * p.out.stride);
        }
      }
      return earlier;
    };

    auto earlier = fetch_earlier(own_token);
    std::array<float2, kWidth> biases{};
    if (active && p.bias != nullptr) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        biases[j] = p.biases(first_column + column + j);
      }
    }
    sync_cluster(tile.splits);
    for (int first = own_token; first < tokens; first += kAtOnce * stride) {
      const auto next_earlier = fetch_earlier(first + kAtOnce * stride);
      std::array<Floats<kWidth>, kAtOnce> results;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = min(first + i * stride, kTokens - 1);
        const float* own = reinterpret_cast<const float*>(ring) + token * tile.pitch() + column;
        const auto sum = over_cluster<kSplits, kWidth>(own, true);
        const auto up_sum = over_cluster<kSplits, kWidth>(own + tile.rows / 2, kGated);
        const float scale = p.scale(over_cluster<kSplits, 1>(&notes.squares[token], p.norm)[0]);
        results[i] = unpack(earlier[i]);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          results[i][j] += activate(kGated, scale, {sum[j], up_sum[j]}, biases[j]);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * stride < tokens) {
          store(out + (first + i * stride) * p.out.stride, results[i]);
        }
      }
      earlier = next_earlier;
    }
    leave_cluster(tile.splits);
  }

  template <int kSplits>
  __device__ void finish() const {
    p.gated ? finish<kSplits, true>() : finish<kSplits, false>();
  }

  // `kSplits` is the most that there can be.
  template <int kSplits, int kCount>
  __device__ Floats<kCount> over_cluster(const float* own, bool wanted) const {
    std::array<Floats<kCount>, kSplits> parts{};
#pragma unroll
    for (int other = 0; other < kSplits; ++other) {
      if (wanted && (other < 2 || other < tile.splits)) {
        parts[other] = load<kCount>(in_block(own, other, kSplits));
      }
    }
#pragma unroll
    for (int i = kCount; i < kSplits * kCount; ++i) {
      parts[0][i % kCount] += parts[i / kCount][i % kCount];
    }
    return parts[0];
  }
};

#endif

template <typename T, int kTokens>
__global__ void __launch_bounds__(max_warpgroups(kTokens) * kWarpgroupSize + kWarpSize)
    linear_hopper_kernel(const __grid_constant__ CUtensorMap weight,
                         const __grid_constant__ CUtensorMap x, const __grid_constant__ Linear<T> p,
                         Tile tile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  allow_next_kernel();
  char* ring = swizzle_aligned(shared);
  auto& notes = *reinterpret_cast<Notes<kTokens>*>(ring + tile.notes_offset());
  const Block<T, kTokens> block{p, tile, ring, notes};
  if (threadIdx.x < tile.stages) {
    notes.full[threadIdx.x].init(1);
    notes.empty[threadIdx.x].init(block.workers / kWarpSize);
    publish_barriers();
  }
  __syncthreads();
  if (warpgroup_index() < tile.rows / kWarpgroupRows) {
    block.multiply();
  } else if (threadIdx.x == block.workers) {
    block.feed(weight, x);
  }
  __syncwarp();
  if (tile.splits == 1) {
    block.template finish<1>();
  } else if (tile.splits <= 4) {
    block.template finish<4>();
  } else {
    block.template finish<kMaxSplits>();
  }
#endif
}

}  // namespace

bool try_linear_hopper(const LinearArgs& args, const LinearTiling& tiling) {
  const auto& gpu = gpu_facts(args.out.device);
  const Tile tile{tiling.weight_rows, tiling.tokens, tiling.splits, tiling.stages};
  if (!gpu.has_wgmma || !has_aligned_rows(args.out) || tile.rows < kWarpgroupRows ||
      tile.rows % kWarpgroupRows != 0 || tile.rows > max_warpgroups(tile.tokens) * kWarpgroupRows ||
      tile.splits < 1 || tile.splits > kMaxSplits || tile.stages < 2 || tile.stages > kMaxStages) {
    return false;
  }
  bool launched = false;
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_value<16, 32, 64, 96, 128, 192, 256>(tile.tokens, [&]<int kTokens>() {
      const Linear<T> p(args);
      const size_t shared_bytes = kSwizzleAlignment + tile.notes_offset() + sizeof(Notes<kTokens>);
      const dim3 grid(tile.splits, ceil_div(p.n, p.columns_of(tile.rows)),
                      ceil_div(p.tokens, kTokens));
      launched = shared_bytes <= gpu.shared_bytes;
      if (launched) {
        const dim3 block(tile.rows / kWarpgroupRows * kWarpgroupSize + kWarpSize);
        launch(linear_hopper_kernel<T, kTokens>, {grid, block, shared_bytes, grid.x}, args.out,
               make_tensor_map(args.weight, tile.rows / 2), make_tensor_map(args.x, kTokens), p,
               tile);
      }
    });
  });
  return launched;
}

}  // namespace twinllm::kernels::cuda
