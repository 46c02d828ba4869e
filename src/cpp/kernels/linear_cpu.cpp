#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/rounding.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"
#include "kernels/linear.h"

namespace twinllm::kernels::cpu {
namespace {

/// A block of packed rows is read again for each panel, so it should stay in the L2 cache.
constexpr int64_t kBlockBytes = int64_t{384} * 1024;
/// Fewer rows than this in a block would leave the arithmetic waiting for the weight.
constexpr int64_t kMinBlockRows = 8 * kBlockRowStep;
/// Rows that are packed at once, which bounds the scratch memory.
constexpr int64_t kMaxPackedRows = 512;

/// The size of the equal parts, each of at most `most`, that `rows` divide into.
int64_t even_share(int64_t rows, int64_t most) {
  return ceil_div(rows, ceil_div(rows, most));
}

int32_t rows_per_block(int64_t rows, int64_t most) {
  return static_cast<int32_t>(round_up(even_share(rows, most), kBlockRowStep));
}

LinearTiling default_tiling(const Routines& loops, int64_t rows, int64_t k) {
  const int64_t fitting = kBlockBytes / loops.packed_bytes(kBlockRowStep, k);
  const int64_t most = std::clamp(fitting * kBlockRowStep, kMinBlockRows, kMaxBlockRows);
  const int64_t panels = 1 + kElementsPerThread / (kPanelRows * k * ceil_div(rows, kBlockRowStep));
  return {.weight_rows = static_cast<int32_t>(panels * kPanelRows),
          .tokens = rows_per_block(rows, most),
          .splits = 1,
          .stages = 2};
}

/// A sum is never split, so that every tiling gives the same bits.
void check_tiling(const LinearTiling& tiling) {
  const int32_t weight_rows = tiling.weight_rows;
  const int32_t tokens = tiling.tokens;
  const int32_t stages = tiling.stages;
  const LinearTiling plain{
      .weight_rows = weight_rows, .tokens = tokens, .splits = 1, .stages = stages};
  require(weight_rows > 0 && weight_rows % kPanelRows == 0 && tokens > 0 &&
              tokens % kBlockRowStep == 0 && tokens <= kMaxBlockRows && tiling == plain &&
              (stages == 1 || stages == 2),
          "linear: a CPU's tiling has weight_rows a multiple of ", kPanelRows,
          ", tokens a multiple of ", kBlockRowStep, " up to ", kMaxBlockRows,
          ", 1 or 2 stages and 1 of all else, got weight_rows=", weight_rows, ", tokens=", tokens,
          ", splits=", tiling.splits, " and stages=", stages);
}

void linear_rows(const LinearArgs& args, const Routines& loops, int64_t first_row, int64_t rows) {
  const int64_t n = args.out.shape[1];
  const int64_t k = args.x.shape[1];
  thread_local Scratch scratch;
  std::byte* packed = scratch.reserve(loops.packed_bytes(rows, k));
  std::array<float, kMaxPackedRows> scales;
  for_each_row(rows, k, [&](int64_t row) {
    const void* x = row_of(args.x, first_row + row);
    loops.pack_row(packed, row, x, k);
    scales[row] = args.norm_eps ? loops.inverse_rms(x, k, *args.norm_eps) : 1.0F;
  });

  const LinearTiling tiling =
      args.tiling == LinearTiling{} ? default_tiling(loops, rows, k) : args.tiling;
  const int64_t block_rows = rows_per_block(rows, tiling.tokens);
  const auto block_at = [&](int64_t row) {
    return LinearBlock{.out = row_of(args.out, first_row + row),
                       .out_stride = args.out.strides[0],
                       .packed_x = packed + loops.packed_bytes(row, k),
                       .row_scales = &scales[row],
                       .rows = std::min(block_rows, rows - row),
                       .weight = args.weight.data,
                       .weight_stride = args.weight.strides[0],
                       .bias = args.bias ? args.bias->data : nullptr,
                       .n = n,
                       .k = k,
                       .gated = args.gated,
                       .accumulate = args.accumulate,
                       .fetch_ahead = tiling.stages > 1};
  };
  const int64_t panels = ceil_div(n, kPanelRows);
  const int64_t grain = tiling.weight_rows / kPanelRows;
  parallel_for(ceil_div(rows, block_rows) * panels, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t first = begin % panels;
      const int64_t count = std::min(end - begin, panels - first);
      loops.linear(block_at(begin / panels * block_rows), first * kPanelRows,
                   std::min(n, (first + count) * kPanelRows));
      begin += count;
    }
  });
}

}  // namespace

void linear(const LinearArgs& args) {
  if (args.tiling != LinearTiling{}) {
    check_tiling(args.tiling);
  }
  const Routines& loops = routines(args.x.dtype);
  const int64_t rows = args.x.shape[0];
  const int64_t share = even_share(rows, kMaxPackedRows);
  for (int64_t row = 0; row < rows; row += share) {
    linear_rows(args, loops, row, std::min(share, rows - row));
  }
}

std::vector<LinearTiling> linear_tilings(const LinearShape& shape) {
  const int64_t rows = even_share(shape.rows, kMaxPackedRows);
  const int64_t n = shape.weight.shape[0] / (shape.gated ? 2 : 1);
  std::vector tilings{default_tiling(routines(shape.weight.dtype), rows, shape.weight.shape[1])};
  const auto add = [&](const LinearTiling& tiling) {
    if (std::ranges::find(tilings, tiling) == tilings.end()) {
      tilings.push_back(tiling);
    }
  };
  for (const int32_t weight_rows : {16, 64, 256, 1024}) {
    for (const int64_t most : {12, 24, 48, 96, 192}) {
      // A share of over half the weight leaves it all to one thread, and one such is enough.
      for (int32_t stages = 2; stages > 0 && weight_rows / 2 <= std::max(n, kPanelRows); --stages) {
        add({weight_rows, rows_per_block(rows, most), 1, stages});
      }
    }
  }
  return tilings;
}

bool linear_is_faster(const LinearShape& shape) {
  constexpr int64_t kMemoryBoundRows = 16;
  const bool torch_has_wider_unit = shape.weight.dtype == DataType::kBf16 && has_matrix_unit();
  return !torch_has_wider_unit || shape.rows <= kMemoryBoundRows;
}

}  // namespace twinllm::kernels::cpu
