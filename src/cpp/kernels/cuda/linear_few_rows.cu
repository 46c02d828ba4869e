// A product with up to 16 tokens is bound by the time it takes to read the weights. Each warp
// streams its part of a few weight rows through a ring in shared memory, which it fills while the
// kernel before this one is still running.

#include "base/rounding.h"
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kRowBytes = kFewRowsStep * 2;
// A lane takes eight neighbouring elements at a time, from weights and tokens alike. That is not
// the order in which the matrix instruction numbers them, which a sum does not mind.
constexpr int kChunks = kFewRowsStep / 32;

// Odd rows swap their 64-byte halves, so that two rows read together use all banks.
__device__ int piece_offset(int row, int piece) {
  return row * kRowBytes + (piece ^ (row & 1) * 4) * 16;
}

template <int kTokens>
using TokenChunks = std::array<std::array<uint4, kTokens / 8>, kChunks>;

template <typename T, int kRows, int kTokens>
struct WarpProduct {
  std::array<Floats<4>, kRows / 8> sums{};
  std::array<Floats<4>, kTokens / 8> grams{};  // Their diagonals are the sums of squares.

  __device__ void add(const char* weights, const TokenChunks<kTokens>& x, bool norm) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4 top = x[chunk][0];
      const uint4 bottom = kTokens > 8 ? x[chunk].back() : uint4{};
      const auto multiply = [&](Floats<4>& sum, uint4 other) {
        mma<T>(sum.data(), {top.x, bottom.x, top.y, bottom.y}, other.x, other.y);
        mma<T>(sum.data(), {top.z, bottom.z, top.w, bottom.w}, other.z, other.w);
      };
#pragma unroll
      for (int group = 0; group < kRows / 8; ++group) {
        const int offset = piece_offset(group * 8 + lane / 4, chunk * 4 + lane % 4);
        multiply(sums[group], *reinterpret_cast<const uint4*>(weights + offset));
      }
      if (norm) {
#pragma unroll
        for (int half = 0; half < kTokens / 8; ++half) {
          multiply(grams[half], x[chunk][half]);
        }
      }
    }
  }

  /// For each token: its products, then its sum of squares.
  static constexpr int kPitch = kRows + 1;

  __device__ void write(float* partial) const {
    const int g = threadIdx.x % kWarpSize / 4;
    const int t = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < kTokens / 8; ++half) {
      float* token = partial + (half * 8 + g) * kPitch;
#pragma unroll
      for (int group = 0; group < kRows / 8; ++group) {
        token[group * 8 + 2 * t] = sums[group][2 * half];
        token[group * 8 + 2 * t + 1] = sums[group][2 * half + 1];
      }
      if (t == g / 2) {
        token[kRows] = g % 2 == 0 ? grams[half][2 * half] : grams[half][2 * half + 1];
      }
    }
  }
};

template <typename T, int kRows, int kTokens>
__global__ void __maxnreg__(kRows <= 16 && kTokens == 8 ? 80 : 128)
    linear_few_rows_kernel(Linear<T> p, int stages) {
  using Product = WarpProduct<T, kRows, kTokens>;
  constexpr int kStageBytes = kRows * kRowBytes;
  extern __shared__ __align__(16) char shared[];
  allow_next_kernel();
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  const int columns = p.columns_of(kRows);
  const int first_column = blockIdx.x * columns;
  const int first_token = blockIdx.y * kTokens;
  const int ring_bytes = stages * kStageBytes;
  char* ring = shared + warp * ring_bytes;
  const int step = warps * kFewRowsStep;
  const uint64_t policy = read_once_policy();

  const auto fetch_weights = [&](int stage, int k) {
    const int element = k + lane % 16 * 8;
    if (k < p.k) {
      const uint32_t target =
          opaque_address(ring + stage * kStageBytes + piece_offset(lane / 16, lane % 16));
      const T* source = p.weight[first_column + lane / 16] + element;
      int columns_left = element < p.k ? p.n - first_column - lane / 16 : 0;
#pragma unroll
      for (int row = 0; row < kRows; row += 2) {
        if (row == kRows / 2 && p.gated) {
          source += (p.n - row) * p.weight.stride;
          columns_left += element < p.k ? row : 0;
        }
        copy_async(target + row * kRowBytes, source, row < columns_left, policy);
        source += 2 * p.weight.stride;
      }
    }
    commit_copies();
  };
  const auto fetch_tokens = [&](int k) {
    TokenChunks<kTokens> x{};
#pragma unroll
    for (int i = 0; i < kChunks * kTokens / 8; ++i) {
      const int token = first_token + i / kChunks * 8 + lane / 4;
      const int element = k + i % kChunks * 32 + lane % 4 * 8;
      if (token < p.tokens && element < p.k) {
        x[i % kChunks][i / kChunks] = *reinterpret_cast<const uint4*>(p.x[token] + element);
      }
    }
    return x;
  };
  // Output `index` of this block, or null when it lies outside.
  const auto output = [&](int index) -> T* {
    const int token = index / kRows;
    const int column = index % kRows;
    const bool inside = token < kTokens && first_token + token < p.tokens && column < columns &&
                        first_column + column < p.n;
    return inside ? p.out[first_token + token] + first_column + column : nullptr;
  };
  const auto earlier_value = [&](const T* out) {
    return p.accumulate && out != nullptr ? *out : T{};
  };

  if (!p.prefetch) {
    wait_for_previous_kernel();
  }
  for (int stage = 0; stage < stages; ++stage) {
    fetch_weights(stage, warp * kFewRowsStep + stage * step);
  }
  wait_for_previous_kernel();

  auto x = fetch_tokens(warp * kFewRowsStep);
  T earlier = earlier_value(output(threadIdx.x));
  Product product;
  RingCursor cursor;
  for (int k = warp * kFewRowsStep; k < p.k; k += step) {
    const auto next_x = fetch_tokens(k + step);
    wait_for_copies(stages - 1);
    __syncwarp();
    product.add(ring + cursor.stage * kStageBytes, x, p.norm);
    __syncwarp();
    fetch_weights(cursor.stage, k + stages * step);
    cursor.advance(stages);
    x = next_x;
  }
  product.write(reinterpret_cast<float*>(ring));
  __syncthreads();

  for (int index = threadIdx.x; index < kTokens * kRows; index += blockDim.x) {
    T* out = output(index);
    if (out == nullptr) {
      continue;
    }
    if (index != threadIdx.x) {
      earlier = earlier_value(out);
    }
    const int column = index % kRows;
    const int up_column = p.gated ? column + kRows / 2 : column;
    float sum = 0;
    float up_sum = 0;
    float squares = 0;
#pragma unroll 4
    for (int other = 0; other < warps; ++other) {
      const float* token = reinterpret_cast<const float*>(shared + other * ring_bytes) +
                           index / kRows * Product::kPitch;
      sum += token[column];
      up_sum += token[up_column];
      squares += token[kRows];
    }
    *out = static_cast<T>(static_cast<float>(earlier) + activate(p.gated, p.scale(squares),
                                                                 {sum, up_sum},
                                                                 p.biases(first_column + column)));
  }
}

}  // namespace

bool try_linear_few_rows(const LinearArgs& args, const LinearTiling& tiling) {
  const auto [rows, tokens, warps, stages] = tiling;
  if (warps < 1 || warps > kMaxWarps || stages < 1 || stages > kMaxPendingGroups + 1) {
    return false;
  }
  const int64_t shared_bytes = int64_t{warps} * stages * rows * kRowBytes;
  if (shared_bytes > gpu_facts(args.out.device).shared_bytes) {
    return false;
  }
  bool launched = false;
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_value<8, 16, 32>(tiling.weight_rows, [&]<int kRows>() {
      launched = dispatch_value<8, 16>(tiling.tokens, [&]<int kTokens>() {
        const Linear<T> p(args);
        const dim3 grid(ceil_div(p.n, p.columns_of(kRows)), ceil_div(p.tokens, kTokens));
        launch(linear_few_rows_kernel<T, kRows, kTokens>,
               {grid, dim3(tiling.splits * kWarpSize), static_cast<size_t>(shared_bytes)}, args.out,
               p, tiling.stages);
      });
    });
  });
  return launched;
}

}  // namespace twinllm::kernels::cuda
