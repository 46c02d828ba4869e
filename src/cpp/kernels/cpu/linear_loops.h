// A linear layer, one panel of the weight at a time. The weight is never copied.
#pragma once

#include "kernels/cpu/dot_loops.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/row_loops.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

/// Elements of a row that are multiplied at once, so that a tile of `x` stays in the L1 cache.
template <typename T>
inline constexpr int64_t kMaxDepth = 4096 / sizeof(Operand<T>) * Dot<T>::kStep;

/// The rows of the weight for the columns from `column` on, each starting at element `offset`. The
/// last column stands in for those past it.
template <typename T>
void find_panel(const LinearBlock& block, int64_t column, int64_t offset, const T** panel) {
  const int64_t width = block.gated ? kPanelRows / 2 : kPanelRows;
  const T* weight = static_cast<const T*>(block.weight) + offset;
  for (int64_t i = 0; i < width; ++i) {
    const int64_t row = min(column + i, block.n - 1);
    panel[i] = weight + row * block.weight_stride;
    if (block.gated) {
      panel[width + i] = weight + (block.n + row) * block.weight_stride;
    }
  }
}

/// Adds a panel's products to `sums`, [rows, kPanelRows], and fetches the panel at `next_column`.
template <typename T>
void multiply_panel(const LinearBlock& block, int64_t column, int64_t next_column, float* sums) {
  const int64_t tiles = chunks_of(block.rows, kTileRows);
  const int64_t steps = chunks_of(block.k, Dot<T>::kStep);
  const int64_t depth = chunks_of(steps, chunks_of(block.k, kMaxDepth<T>)) * Dot<T>::kStep;
  for (int64_t offset = 0; offset < block.k; offset += depth) {
    const T* panel[kPanelRows];
    find_panel(block, column, offset, panel);

    // One tile reads the weight as a steady stream, which the hardware fetches ahead by itself.
    const bool is_last = offset + depth >= block.k;
    const bool fetches = tiles > 1 && (!is_last || next_column < block.n);
    const int64_t next_offset = is_last ? 0 : offset + depth;
    const T* next[kPanelRows];
    find_panel(block, is_last ? next_column : column, next_offset, next);
    Lookahead<T> lookahead(next, fetches ? kPanelRows : 0, min(depth, block.k - next_offset),
                           tiles * kPanelRows / kTileColumns);

    const auto* packed =
        static_cast<const Operand<T>*>(block.packed_x) + offset / Dot<T>::kStep * kTileRows;
    for (int64_t row = 0; row < block.rows; row += kTileRows, packed += steps * kTileRows) {
      with_tile_rows(block.rows - row, [&]<int kRows>() {
        dot_columns<T, kRows, true>(packed, panel, kPanelRows, min(depth, block.k - offset),
                                    sums + row * kPanelRows, kPanelRows, lookahead);
      });
    }
  }
}

/// Turns the sums of `count` columns into results.
template <typename T>
void finish_panel(const LinearBlock& block, int64_t column, int64_t count, const float* sums) {
  const T* bias = static_cast<const T*>(block.bias);
  for (int64_t row = 0; row < block.rows; ++row, sums += kPanelRows) {
    T* out = static_cast<T*>(block.out) + row * block.out_stride + column;
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto product = [&](int64_t sum_index, int64_t weight_row) {
        const Floats value = load(sums + sum_index) * block.row_scales[row];
        return bias == nullptr ? value : value + load(bias + weight_row, count - i);
      };
      Floats value = product(i, column + i);
      if (block.gated) {
        value = silu(value) * product(kPanelRows / 2 + i, block.n + column + i);
      }
      if (block.accumulate) {
        value += load(out + i, count - i);
      }
      store(out + i, value, count - i);
    }
  }
}

template <typename T>
void linear_columns(const LinearBlock& block, int64_t begin, int64_t end) {
  const int64_t width = block.gated ? kPanelRows / 2 : kPanelRows;
  alignas(kCacheLine) float sums[kMaxBlockRows * kPanelRows];
  for (int64_t column = begin; column < end; column += width) {
    __builtin_memset(sums, 0, block.rows * kPanelRows * sizeof(float));
    multiply_panel<T>(block, column, column + width < end ? column + width : block.n, sums);
    finish_panel<T>(block, column, min(width, end - column), sums);
  }
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
