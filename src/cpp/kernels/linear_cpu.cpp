#include <algorithm>
#include <array>
#include <limits>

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

int64_t rows_per_block(const Routines& loops, int64_t rows, int64_t k) {
  const int64_t fitting = kBlockBytes / loops.packed_bytes(kBlockRowStep, k);
  const int64_t most = std::clamp(fitting * kBlockRowStep, kMinBlockRows, kMaxBlockRows);
  return round_up(ceil_div(rows, ceil_div(rows, most)), kBlockRowStep);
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

  const int64_t block_rows = rows_per_block(loops, rows, k);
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
                       .accumulate = args.accumulate};
  };
  const int64_t panels = ceil_div(n, kPanelRows);
  const int64_t grain = 1 + kElementsPerThread / (kPanelRows * k * ceil_div(rows, kBlockRowStep));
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
  const Routines& loops = routines(args.x.dtype);
  const int64_t rows = args.x.shape[0];
  const int64_t share = ceil_div(rows, ceil_div(rows, kMaxPackedRows));
  for (int64_t row = 0; row < rows; row += share) {
    linear_rows(args, loops, row, std::min(share, rows - row));
  }
}

int64_t linear_row_limit(const TensorView& weight) {
  constexpr int64_t kMemoryBoundRows = 16;
  const bool torch_has_wider_unit = weight.dtype == DataType::kBf16 && has_matrix_unit();
  return torch_has_wider_unit ? kMemoryBoundRows : std::numeric_limits<int32_t>::max();
}

}  // namespace twinllm::kernels::cpu
