// A few tokens share next to no experts, so nothing is sorted: each warp picks its expert from the
// logits and streams 16 of its rows. The second kernel may start once the first has seen the logits
// finished, so it fetches its weights while the first one runs.

#include <algorithm>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/experts.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMaxWarps = kMaxFewTokensTopK;
constexpr int kRows = 16;
constexpr int kHalf = kRows / 2;
constexpr int kStep = 128;  // Elements of a row.
constexpr int kRowBytes = kStep * 2;
constexpr int kStageBytes = kRows * kRowBytes;
constexpr int kChunks = kStep / 32;
/// The stages that one kernel keeps on a multiprocessor: both fit at once on an H100.
constexpr int kStagesInFlight = 24;

// Odd rows swap their 64-byte halves, so that two rows read together use all banks.
__device__ int piece_offset(int row, int piece) {
  return row * kRowBytes + (piece ^ (row & 1) * 4) * 16;
}

/// A warp's sums. Lanes `4 * i` to `4 * i + 3` have row `i` of each half.
struct Sums {
  float top = 0;
  float bottom = 0;
  float squares = 0;  // Of the lane's own inputs.
};

/// Multiplies two runs of eight weight rows by one token, over every `splits`-th step of the sum.
template <typename T>
struct RowStream {
  const T* top;
  const T* bottom;
  int k;
  int split;
  int splits;
  int stages;
  char* ring;
  int lane = threadIdx.x % kWarpSize;
  uint64_t policy = read_once_policy();

  __device__ int element_of(int step) const { return (step * splits + split) * kStep; }

  __device__ void fetch(int stage, int step) const {
    if (element_of(step) < k) {
      const int element = element_of(step) + lane % 16 * 8;
      const uint32_t target =
          opaque_address(ring + stage * kStageBytes + piece_offset(lane / 16, lane % 16));
      const int offset = lane / 16 * k + element;
#pragma unroll
      for (int row = 0; row < kHalf; row += 2) {
        copy_async(target + row * kRowBytes, top + offset + row * k, element < k, policy);
        copy_async(target + (kHalf + row) * kRowBytes, bottom + offset + row * k, element < k,
                   policy);
      }
    }
    commit_copies();
  }

  __device__ void start() const {
    for (int stage = 0; stage < stages; ++stage) {
      fetch(stage, stage);
    }
  }

  // The eight columns of the matrix instruction hold the token's inputs for eight steps, so that
  // one round trip to L2 serves them all. In each step the seven others are zeroed.
  template <bool kSquares>
  __device__ Sums multiply(const T* x) const {
    Floats<4> sums{};
    float squares = 0;
    std::array<uint4, kChunks> inputs{};
    RingCursor cursor;
    for (int step = 0; element_of(step) < k; ++step, cursor.advance(stages)) {
      if (step % 8 == 0) {
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          const int element = element_of(step + lane / 4) + chunk * 32 + lane % 4 * 8;
          inputs[chunk] = element < k ? *reinterpret_cast<const uint4*>(x + element) : uint4{};
        }
        if constexpr (kSquares) {
#pragma unroll
          for (const uint4& input : inputs) {
            Packed<T, 8> values;
            memcpy(&values, &input, sizeof(values));
            squares += sum_of_squares(unpack(values));
          }
        }
      }
      wait_for_copies(stages - 1);
      __syncwarp();
      const char* weights = ring + cursor.stage * kStageBytes;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const char* piece = weights + piece_offset(lane / 4, chunk * 4 + lane % 4);
        const uint4 upper = *reinterpret_cast<const uint4*>(piece);
        const uint4 lower = *reinterpret_cast<const uint4*>(piece + kHalf * kRowBytes);
        const uint4 input = lane / 4 == step % 8 ? inputs[chunk] : uint4{};
        mma<T>(sums.data(), {upper.x, lower.x, upper.y, lower.y}, input.x, input.y);
        mma<T>(sums.data(), {upper.z, lower.z, upper.w, lower.w}, input.z, input.w);
      }
      __syncwarp();
      fetch(cursor.stage, step + stages);
    }
    return {sum_over_lanes(sums[0] + sums[1], 4), sum_over_lanes(sums[2] + sums[3], 4), squares};
  }
};

/// What a warp leaves at the start of its ring when it is done.
struct Partial {
  float rows[kRows];
  float squares;

  __device__ void set(float top, float bottom) {
    if (threadIdx.x % 4 == 0) {
      rows[threadIdx.x % kWarpSize / 4] = top;
      rows[threadIdx.x % kWarpSize / 4 + kHalf] = bottom;
    }
  }
};

__device__ char* ring_of(int warp, int stages) {
  extern __shared__ __align__(16) char shared[];
  return shared + warp * stages * kStageBytes;
}

__device__ Partial& partial_of(int warp, int stages) {
  return *reinterpret_cast<Partial*>(ring_of(warp, stages));
}

// The grid is (eight columns, choice, token), and the warps split the sum.
template <typename T>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    gate_up_kernel(const __grid_constant__ Mixture<T> p, int stages) {
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  const int first_column = blockIdx.x * kHalf;
  const int choice = blockIdx.y;
  const int token = blockIdx.z;
  wait_for_previous_kernel();
  allow_next_kernel();

  const bool is_padding = p.routing.is_padding(token);
  const int expert = __shfl_sync(kAllLanes, WarpLogits<T>(p, token).choose(choice + 1), choice);
  const int slot = is_padding ? kNoSlot : p.routing.slot_of(token, expert);
  if (slot == kNoSlot) {
    return;
  }
  const RowStream<T> stream{p.gate_up.row(slot, first_column),
                            p.gate_up.row(slot, p.gate_up.n + first_column),
                            p.gate_up.k,
                            warp,
                            warps,
                            stages,
                            ring_of(warp, stages)};
  stream.start();
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    p.count(expert);
  }
  const Sums sums = stream.template multiply<true>(p.x[token]);
  const float own_squares = sum_over_lanes(sums.squares);
  partial_of(warp, stages).set(sums.top, sums.bottom);
  if (threadIdx.x % kWarpSize == 0) {
    partial_of(warp, stages).squares = own_squares;
  }
  __syncthreads();

  if (threadIdx.x < kHalf) {
    Sums total;
    for (int other = 0; other < warps; ++other) {
      const Partial& partial = partial_of(other, stages);
      total.top += partial.rows[threadIdx.x];
      total.bottom += partial.rows[threadIdx.x + kHalf];
      total.squares += partial.squares;
    }
    const float scale = p.scale(total.squares);
    p.activated_of(token * p.routing.top_k + choice)[first_column + threadIdx.x] =
        static_cast<T>(silu(total.top * scale) * total.bottom * scale);
  }
}

// The grid is (16 columns, token), and the block is (lane, split, choice) in one dimension.
template <typename T>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    down_kernel(const __grid_constant__ Mixture<T> p, int splits, int stages) {
  allow_next_kernel();
  const int warp = threadIdx.x / kWarpSize;
  const int choice = warp / splits;
  const int first_column = blockIdx.x * kRows;
  const int token = blockIdx.y;

  const WarpLogits<T> logits(p, token);
  const int chosen = logits.choose(p.routing.top_k);
  const int expert = __shfl_sync(kAllLanes, chosen, choice);
  const int slot = p.routing.is_padding(token) ? kNoSlot : p.routing.slot_of(token, expert);
  // The last block may have eight columns only, and then computes them twice.
  const int second_column = min(first_column + kHalf, p.down.n - kHalf);
  const RowStream<T> stream{p.down.row(slot, first_column),
                            p.down.row(slot, second_column),
                            slot == kNoSlot ? 0 : p.down.k,
                            warp % splits,
                            splits,
                            stages,
                            ring_of(warp, stages)};
  stream.start();
  const float odds = __shfl_sync(kAllLanes, logits.weigh(chosen), choice);
  const float weight = slot == kNoSlot ? 0.0F : odds;
  wait_for_previous_kernel();

  const bool writes = threadIdx.x < kRows && first_column + threadIdx.x < p.down.n;
  T* out = p.out[token] + first_column + threadIdx.x;
  const T earlier = writes && p.accumulate ? *out : T{};
  const Sums sums =
      stream.template multiply<false>(p.activated_of(token * p.routing.top_k + choice));
  partial_of(warp, stages).set(sums.top * weight, sums.bottom * weight);
  __syncthreads();

  if (writes) {
    float total = 0;
#pragma unroll 8
    for (int other = 0; other < blockDim.x / kWarpSize; ++other) {
      total += partial_of(other, stages).rows[threadIdx.x];
    }
    *out = static_cast<T>(static_cast<float>(earlier) + total);
  }
}

struct Streams {
  int splits;
  int stages;
  LaunchShape shape;
};

/// Splits each of a block's `sums` among enough warps to keep the memory busy.
Streams plan_streams(dim3 grid, int sums, int k, int multiprocessors) {
  const int64_t unsplit = int64_t{grid.x} * grid.y * grid.z * sums;
  const int64_t wanted = int64_t{kStagesInFlight} * multiprocessors;
  const int steps = ceil_div(k, kStep);
  const auto splits = static_cast<int>(std::clamp<int64_t>(
      wanted / (2 * unsplit), 1, std::min(steps, std::max(1, kStagesInFlight / 2 / sums))));
  const int warps = sums * splits;
  const int most = std::min({kStagesInFlight / warps, ceil_div(steps, splits), 4});
  const auto stages =
      static_cast<int>(std::min<int64_t>(std::max<int64_t>(wanted / (unsplit * splits), 2), most));
  return {splits,
          stages,
          {grid, dim3(warps * kWarpSize), static_cast<size_t>(warps * stages * kStageBytes)}};
}

}  // namespace

void experts_few_tokens(const ExpertsArgs& args) {
  const int multiprocessors = gpu_facts(args.out.device).num_multiprocessors;
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    const Mixture<T> p(args);
    const int tokens = p.routing.tokens;
    const Streams gate_up = plan_streams(dim3(p.gate_up.n / kHalf, args.top_k, tokens), 1,
                                         p.gate_up.k, multiprocessors);
    launch(gate_up_kernel<T>, gate_up.shape, args.out, p, gate_up.stages);
    const Streams down = plan_streams(dim3(ceil_div(p.down.n, kRows), tokens), args.top_k, p.down.k,
                                      multiprocessors);
    launch(down_kernel<T>, down.shape, args.out, p, down.splits, down.stages);
  });
}

}  // namespace twinllm::kernels::cuda
