// The grouped product on tensor cores. The weights are the large operand, since a slot may have few
// pairs. A warp holds 16 rows of each half of the tile, so a gate and its up meet in one thread.

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/experts.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kStep = 64;  // Elements of a row.
constexpr int kRowBytes = kStep * 2;
constexpr int kStages = 4;
/// Narrower tiles wait for memory. This one is bound by arithmetic, and is Hopper's only.
constexpr int kWidePairs = 128;

template <int kPairs>
struct Sizes {
  static constexpr bool kWide = kPairs == kWidePairs;
  static constexpr int kThreads = (kWide ? 2 : 1) * kWarpgroupSize;
  static constexpr int kHalfRows = kThreads / kWarpSize * 16;
  static constexpr int kHalfBytes = kHalfRows * kRowBytes;
  static constexpr int kStageBytes = 2 * kHalfBytes + kPairs * kRowBytes;
  static constexpr int kRowsPerPass = kThreads / 8;
  /// Steps that are fetched ahead. Hopper's products still read the stage before the current one.
  static constexpr int kAhead = kStages - (kWide ? 2 : 1);
  /// Elements between the pairs of the finished tile, which spreads a warp's writes over all banks.
  static constexpr int kPitch = 2 * kHalfRows + 8;
  static constexpr int kSharedBytes = kSwizzleAlignment + kStages * kStageBytes;

  static constexpr int columns(bool gated) { return gated ? kHalfRows : 2 * kHalfRows; }
};

/// As `copy_async`, and brings the next step's part of the row into L2 with the same visit to
/// memory.
__device__ __forceinline__ void copy_weights(uint32_t target, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

template <typename T, int kPairs, bool kGated>
struct Block {
  using S = Sizes<kPairs>;
  using Sums = std::array<Floats<kPairs / 2>, 2>;
  static constexpr int kInputRows = kPairs / S::kRowsPerPass;

  const Mixture<T>& p;
  const SlotWeights<T>& weights;
  const Tile& tile;
  char* ring;
  int lane = threadIdx.x % kWarpSize;
  int warp = threadIdx.x / kWarpSize;
  int first_column = tile.column_tile * S::columns(kGated);
  // What this thread copies: the same 16 bytes of every `kRowsPerPass`-th row.
  int own_row = threadIdx.x / 8;
  int own_element = threadIdx.x % 8 * 8;
  const T* own_weights = weights.row(tile.slot, first_column + own_row) + own_element;
  std::array<const T*, kInputRows> own_inputs{};

  __device__ void find_inputs() {
#pragma unroll
    for (int i = 0; i < kInputRows; ++i) {
      const int pair = tile.pairs[min(own_row + i * S::kRowsPerPass, tile.count - 1)];
      own_inputs[i] = (kGated ? p.x[pair / p.routing.top_k] : p.activated_of(pair)) + own_element;
    }
  }

  __device__ uint32_t stage_of(int step) const {
    return shared_address(ring) + step % kStages * S::kStageBytes;
  }

  __device__ void fetch(int step) const {
    const int element = step * kStep;
    if (element < weights.k) {
      const bool inside = element + own_element < weights.k;
      const uint32_t target = stage_of(step) + swizzled(0, own_row, threadIdx.x % 8);
      const int columns_left = inside ? weights.n - first_column - own_row : 0;
      const T* top = own_weights + element;
      const T* bottom = top + int64_t{kGated ? weights.n : S::kHalfRows} * weights.k;
#pragma unroll
      for (int row = 0; row < S::kHalfRows; row += S::kRowsPerPass) {
        const int64_t offset = int64_t{row} * weights.k;
        copy_weights(target + row * kRowBytes, top + offset, row < columns_left);
        copy_weights(target + S::kHalfBytes + row * kRowBytes, bottom + offset,
                     row + (kGated ? 0 : S::kHalfRows) < columns_left);
      }
#pragma unroll
      for (int i = 0; i < kInputRows; ++i) {
        const int row = i * S::kRowsPerPass;
        copy_async(target + 2 * S::kHalfBytes + row * kRowBytes, own_inputs[i] + element,
                   inside && own_row + row < tile.count);
      }
    }
    commit_copies();
  }

  __device__ void multiply_by_warp(Sums& sums, uint32_t stage) const {
#pragma unroll
    for (int piece = 0; piece < kRowBytes / 16; piece += 2) {
      const uint32_t rows = stage + swizzled(0, warp * 16 + lane % 16, piece + lane / 16);
      const std::array<Fragment, 2> halves{load_fragment(rows),
                                           load_fragment(rows + S::kHalfBytes)};
#pragma unroll
      for (int pair = 0; pair < kPairs; pair += 16) {
        const int row = pair + lane / 16 * 8 + lane % 8;
        const Fragment inputs =
            load_fragment(stage + 2 * S::kHalfBytes + swizzled(0, row, piece + lane / 8 % 2));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          mma<T>(&sums[half][pair / 2], halves[half], inputs[0], inputs[1]);
          mma<T>(&sums[half][pair / 2 + 4], halves[half], inputs[2], inputs[3]);
        }
      }
    }
  }

  __device__ void multiply(Sums& sums) const {
    for (int step = 0; step < S::kAhead; ++step) {
      fetch(step);
    }
    if constexpr (S::kWide) {
      multiply_by_warpgroups(sums);
    } else {
      for (int step = 0; step * kStep < weights.k; ++step) {
        wait_for_copies(S::kAhead - 1);
        __syncthreads();
        fetch(step + S::kAhead);
        multiply_by_warp(sums, stage_of(step));
      }
    }
  }

  __device__ void multiply_by_warpgroups(Sums& sums) const {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const int own_rows = warpgroup_index() * kWarpgroupRows * kRowBytes;
    pin(sums[0]);
    pin(sums[1]);
    for (int step = 0; step * kStep < weights.k; ++step) {
      wait_for_copies(S::kAhead - 1);
      // The matrix instructions read shared memory by another route than the copies wrote it.
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncthreads();
      const uint64_t top = tile_descriptor(stage_of(step) + own_rows);
      const uint64_t inputs = tile_descriptor(stage_of(step) + 2 * S::kHalfBytes);
      begin_products();
#pragma unroll
      for (int piece = 0; piece < kRowBytes / 16; piece += 2) {
        wgmma<T>(sums[0], top + piece, inputs + piece);
        wgmma<T>(sums[1], top + S::kHalfBytes / 16 + piece, inputs + piece);
      }
      commit_products();
      fetch(step + S::kAhead);
      wait_for_products<1>();
    }
    wait_for_products<0>();
    pin(sums[0]);
    pin(sums[1]);
#endif
  }

  /// Turns the tile over in the ring, so that each pair's columns lie side by side.
  __device__ void transpose(const Sums& sums, const float* scales) const {
    T* own = reinterpret_cast<T*>(ring) + lane / 4 * S::kPitch + warp * 16 + lane % 4 * 2;
    const auto put = [&](int i, int half, float first, float second) {
      T* target = own + i / 4 * 8 * S::kPitch + half * S::kHalfRows + i % 4 / 2 * 8;
      *reinterpret_cast<uint32_t*>(target) = transpose_block(pack_pair<T>(first, second));
    };
#pragma unroll
    for (int i = 0; i < kPairs / 2; i += 2) {
      if constexpr (kGated) {
        const auto scale = load<2>(scales + i / 4 * 8 + lane % 4 * 2);
        put(i, 0, silu(sums[0][i] * scale[0]) * sums[1][i] * scale[0],
            silu(sums[0][i + 1] * scale[1]) * sums[1][i + 1] * scale[1]);
      } else {
        put(i, 0, sums[0][i], sums[0][i + 1]);
        put(i, 1, sums[1][i], sums[1][i + 1]);
      }
    }
  }

  __device__ void write(const int* pairs) const {
    constexpr int kPieces = S::columns(kGated) / 8;
    const int column = threadIdx.x % kPieces * 8;
    if (first_column + column >= weights.n) {
      return;
    }
#pragma unroll 4
    for (int row = threadIdx.x / kPieces; row < tile.count; row += S::kThreads / kPieces) {
      T* out = kGated ? p.activated_of(pairs[row]) : p.result_of(pairs[row]);
      *reinterpret_cast<uint4*>(out + first_column + column) =
          *reinterpret_cast<const uint4*>(reinterpret_cast<T*>(ring) + row * S::kPitch + column);
    }
  }
};

template <typename T, int kPairs, bool kGated>
__global__ void __launch_bounds__(Sizes<kPairs>::kThreads)
    experts_tile_kernel(const __grid_constant__ Mixture<T> p, int column_tiles) {
  extern __shared__ __align__(16) char shared[];
  __shared__ int pairs[kPairs];
  __shared__ __align__(8) float scales[kPairs];
  allow_next_kernel();
  wait_for_previous_kernel();
  const Tile tile(p, kPairs, column_tiles);
  if (tile.count == 0) {
    return;
  }
  Block<T, kPairs, kGated> block{p, kGated ? p.gate_up : p.down, tile, swizzle_aligned(shared)};
  const int pair = tile.pairs[min(threadIdx.x, tile.count - 1)];
  block.find_inputs();
  const float scale = kGated ? p.scales[pair / p.routing.top_k] : 1.0F;

  typename decltype(block)::Sums sums{};
  block.multiply(sums);
  if (threadIdx.x < kPairs) {
    pairs[threadIdx.x] = pair;
    scales[threadIdx.x] = scale;
  }
  __syncthreads();
  block.transpose(sums, scales);
  __syncthreads();
  block.write(pairs);
}

template <typename T, int kPairs, bool kGated>
void launch_tiles(const Mixture<T>& p, const TensorView& where) {
  using S = Sizes<kPairs>;
  const int column_tiles = ceil_div(kGated ? p.gate_up.n : p.down.n, S::columns(kGated));
  launch(experts_tile_kernel<T, kPairs, kGated>,
         {grouped_blocks(p.routing, kPairs, column_tiles), S::kThreads, S::kSharedBytes}, where, p,
         column_tiles);
}

}  // namespace

int choose_tile_pairs(const ExpertsArgs& args) {
  const Routing routing(args);
  const int average = routing.pairs() / routing.experts;
  if (average > 48 && gpu_facts(args.out.device).has_wgmma) {
    return kWidePairs;
  }
  return average > 16 ? 64 : 32;
}

void multiply_tiles(const ExpertsArgs& args, int tile_pairs) {
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_value<32, 64, kWidePairs>(tile_pairs, [&]<int kPairs>() {
      const Mixture<T> p(args);
      launch_tiles<T, kPairs, true>(p, args.out);
      launch_tiles<T, kPairs, false>(p, args.out);
    });
  });
}

}  // namespace twinllm::kernels::cuda
