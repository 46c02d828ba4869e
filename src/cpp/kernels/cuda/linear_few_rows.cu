// A product with up to 16 tokens is bound by the time it takes to read the weights. Each warp
// streams its part of a few weight rows through a ring in shared memory, which it fills while the
// kernel before this one is still running.

#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kTokens = kFewRowsTokens;
constexpr int kMaxWarps = 16;
constexpr int kMaxStages = 4;
constexpr int kMostEarlyLoads = 8;
constexpr int kRowBytes = kFewRowsStep * 2;

// Where the 16-byte `piece` of `row` lies, so that a column spreads over all banks.
__device__ int piece_offset(unsigned row, unsigned piece) {
  return row * kRowBytes + (piece ^ row % 8) * 16;
}

// From the address of a piece that is among the first `kPieces` of its row to a later one.
template <int kPieces>
__device__ uint32_t advanced(uint32_t address, int steps) {
  return (address ^ steps * kPieces % 8 * 16) + steps * kPieces / 8 * 128;
}

// A stage holds the weight rows and then the tokens. Tokens past the last repeat it.
template <typename T, int kRows>
struct WarpProduct {
  int lane = threadIdx.x % kWarpSize;
  int weight_offset = piece_offset(lane % 8, lane / 8);
  int token_offset;
  std::array<int, 2> gram_offsets;
  std::array<Floats<4>, kRows / 8> sums{};
  std::array<Floats<4>, 2> grams{};  // Their diagonals are the sums of squares.

  __device__ explicit WarpProduct(int tokens) {
    const auto offset = [&](int token, int piece) {
      return piece_offset(kRows + min(token, tokens - 1), piece);
    };
    token_offset = offset(lane % 16, lane / 16);
    gram_offsets = {offset(lane % 8, lane / 8), offset(8 + lane % 8, lane / 8)};
    settle(weight_offset, token_offset, gram_offsets[0], gram_offsets[1]);
  }

  /// `kHalves` of the tokens have their squares summed.
  template <int kHalves>
  __device__ void add(uint32_t stage) {
#pragma unroll
    for (int chunk = 0; chunk < kFewRowsStep / 32; ++chunk) {
      const Fragment first = load_fragment(advanced<2>(stage + token_offset, 2 * chunk));
      const Fragment second = load_fragment(advanced<2>(stage + token_offset, 2 * chunk + 1));
      const auto multiply = [&](Floats<4>& sum, uint32_t rows) {
        const Fragment other = load_fragment(rows);
        mma<T>(sum.data(), first, other[0], other[1]);
        mma<T>(sum.data(), second, other[2], other[3]);
      };
#pragma unroll
      for (int group = 0; group < kRows / 8; ++group) {
        multiply(sums[group], advanced<4>(stage + weight_offset, chunk) + group * 8 * kRowBytes);
      }
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        multiply(grams[half], advanced<4>(stage + gram_offsets[half], chunk));
      }
    }
  }

  /// What four warps give a token: their products for each row, then their sums of squares.
  struct Parts {
    alignas(16) float values[kRows + 1][4];
  };

  /// `own` is this warp's first value among the parts of token `lane / 4`.
  __device__ void write(float* own, int to_second_half, int tokens) const {
    const int g = lane / 4;
    const int t = lane % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half, own += to_second_half) {
      if (half * 8 + g < tokens) {
#pragma unroll
        for (int i = 0; i < kRows / 4; ++i) {
          own[(i / 2 * 8 + 2 * t + i % 2) * 4] = sums[i / 2][2 * half + i % 2];
        }
        if (t == g / 2) {
          own[kRows * 4] = g % 2 == 0 ? grams[half][2 * half] : grams[half][2 * half + 1];
        }
      }
    }
  }
};

__device__ float sum_of_four(const float* values) {
  const auto four = load<4>(values);
  return (four[0] + four[1]) + (four[2] + four[3]);
}

// Few enough registers that the next kernel can be on a multiprocessor too, filling its rings.
// Unless it is 0, a warp has at most `early_loads` groups of four rows on their way until then.
template <typename T, int kRows>
__global__ void __maxnreg__(kRows <= 16   ? 80
                            : kRows <= 32 ? 96
                                          : 128)
    linear_few_rows_kernel(Linear<T> p, int stages, int early_loads) {
  using Product = WarpProduct<T, kRows>;
  extern __shared__ __align__(128) char shared[];
  allow_next_kernel();
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  const int columns = p.columns_of(kRows);
  const int first_column = blockIdx.x * columns;
  const int first_token = blockIdx.y * kTokens;
  const int tokens = min(kTokens, p.tokens - first_token);
  const int stage_bytes = (kRows + tokens) * kRowBytes;
  const int ring_bytes = stages * stage_bytes;
  const uint32_t ring = opaque_address(shared + warp * ring_bytes);
  auto* parts = reinterpret_cast<typename Product::Parts*>(shared + warps * ring_bytes);
  const int first_k = warp * kFewRowsStep;
  const int step = warps * kFewRowsStep;

  // Eight lanes copy a row, in two halves.
  int own_piece = piece_offset(lane / 8, lane % 8);
  int elements_left = p.k - lane % 8 * 8;
  int columns_left = p.n - first_column - lane / 8;
  int tokens_left = tokens - lane / 8;
  const T* own_weights = p.weight[first_column + lane / 8] + lane % 8 * 8;
  const T* own_tokens = p.x[first_token + lane / 8] + lane % 8 * 8;
  const uint64_t policy = read_once_policy();
  settle(own_piece, elements_left, columns_left, tokens_left, own_weights, own_tokens);
  const auto copy_row = [&](uint32_t stage, unsigned row, const T* source, int left, auto... hint) {
    const uint32_t target = ((stage + own_piece) ^ row % 8 * 16) + row * kRowBytes;
    copy_async(target, source, left > 0, hint...);
    copy_async(target + kRowBytes / 2, source + kFewRowsStep / 2, left > kFewRowsStep / 2, hint...);
  };
  const auto fetch_weights = [&](uint32_t stage, int k, bool is_paced) {
    const T* source = own_weights + k;
#pragma unroll 1
    for (int row = 0; row < columns; row += 4, source += 4 * p.weight.stride) {
      const int left = row < columns_left ? elements_left - k : 0;
      copy_row(stage, row, source, left, policy);
      if (p.gated) {
        copy_row(stage, kRows / 2 + row, source + p.n * p.weight.stride, left, policy);
      }
      if (is_paced) {
        commit_copies();
        wait_for_copies<kMostEarlyLoads - 1>(early_loads - 1);
      }
    }
  };
  const auto fetch_tokens = [&](uint32_t stage, int k) {
    const T* source = own_tokens + k;
#pragma unroll 1
    for (int row = 0; row < tokens_left; row += 4, source += 4 * p.x.stride) {
      copy_row(stage, kRows + row, source, elements_left - k);
    }
  };

  if (!p.prefetch) {
    wait_for_previous_kernel();
  }
#pragma unroll 1
  for (int stage = 0, k = first_k; stage < stages && k < p.k; ++stage, k += step) {
    fetch_weights(ring + stage * stage_bytes, k, early_loads > 0);
  }

  // In the end a thread keeps one column, and takes every so many of the tokens.
  const int token_step = blockDim.x / columns;
  int column = threadIdx.x % columns;
  const bool writes = threadIdx.x / columns < token_step && first_column + column < p.n;
  int token = writes ? threadIdx.x / columns : kTokens;
  T* out = p.out[first_token + token] + first_column + column;
  const float2 biases = writes ? p.biases(first_column + column) : float2{};
  const int quads = warps / 4;
  int own_part = (lane / 4 * quads + warp / 4) * (kRows + 1) * 4 + warp % 4;
  settle(column, token, out, own_part);
  Product product(tokens);
  if (p.prefetch) {
    wait_for_previous_kernel();
  }

#pragma unroll 1
  for (int stage = 0, k = first_k; stage < stages; ++stage, k += step) {
    if (k < p.k) {
      fetch_tokens(ring + stage * stage_bytes, k);
    }
    commit_copies();
  }
  T earlier = p.accumulate && token < tokens ? *out : T{};
  uint32_t stage = ring;
  for (int k = first_k; k < p.k; k += step) {
    wait_for_copies<kMaxStages - 1>(stages - 1);
    __syncwarp();
    !p.norm       ? product.template add<0>(stage)
    : tokens <= 8 ? product.template add<1>(stage)
                  : product.template add<2>(stage);
    if (const int ahead = k + stages * step; ahead < p.k) {
      __syncwarp();
      fetch_weights(stage, ahead, false);
      fetch_tokens(stage, ahead);
    }
    commit_copies();
    stage = stage + stage_bytes == ring + ring_bytes ? ring : stage + stage_bytes;
  }
  product.write(&parts->values[0][0] + own_part, 8 * quads * (kRows + 1) * 4, tokens);
  __syncthreads();

  while (token < tokens) {
    float2 sums{};
    float squares = 0;
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
      const auto& values = parts[token * quads + quad].values;
      sums.x += sum_of_four(values[column]);
      sums.y += p.gated ? sum_of_four(values[kRows / 2 + column]) : 0;
      squares += sum_of_four(values[kRows]);
    }
    *out = static_cast<T>(static_cast<float>(earlier) +
                          activate(p.gated, p.scale(squares), sums, biases));
    token += token_step;
    out += token_step * p.out.stride;
    earlier = p.accumulate && token < tokens ? *out : T{};
  }
}

// A small product lasts about as long as a few loads, and the loads of the one that is running
// would queue behind a burst from those that follow. So these ask for just enough to keep memory
// busy.
int early_loads(const LinearArgs& args, const LinearTiling& tiling, int blocks) {
  constexpr int kBytesForEachMultiprocessor = 32 << 10;
  const int multiprocessors = gpu_facts(args.out.device).num_multiprocessors;
  const bool is_small = blocks <= 2 * multiprocessors &&
                        tiling.splits * tiling.stages * kFewRowsStep >= args.weight.shape[1];
  if (!args.prefetch || !is_small) {
    return 0;
  }
  const int bytes_at_a_time = blocks * tiling.splits * (args.gated ? 8 : 4) * kRowBytes;
  return std::clamp(kBytesForEachMultiprocessor * multiprocessors / bytes_at_a_time, 1,
                    kMostEarlyLoads);
}

}  // namespace

int64_t few_rows_shared_bytes(const LinearShape& shape, const LinearTiling& tiling) {
  const auto [rows, tokens, warps, stages, row_peers, token_peers] = tiling;
  if (std::ranges::count(kFewRowsTileRows, rows) == 0 || tokens != kTokens || warps < 4 ||
      warps > kMaxWarps || warps % 4 != 0 || stages < 1 || stages > kMaxStages || row_peers != 1 ||
      token_peers != 1) {
    return 0;
  }
  const int64_t present = std::min<int64_t>(tokens, shape.rows);
  return warps * (stages * (rows + present) * kRowBytes + present * (rows + 1) * 4);
}

void linear_few_rows(const LinearArgs& args, const LinearTiling& tiling, size_t shared_bytes) {
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_listed<kFewRowsTileRows>(tiling.weight_rows, [&]<int kRows>() {
      const Linear<T> p(args);
      const dim3 grid(ceil_div(p.n, p.columns_of(kRows)), ceil_div(p.tokens, kTokens));
      launch(linear_few_rows_kernel<T, kRows>,
             {grid, dim3(tiling.splits * kWarpSize), shared_bytes}, args.out, p, tiling.stages,
             early_loads(args, tiling, grid.x));
    });
  });
}

}  // namespace twinllm::kernels::cuda
