// A linear layer, one panel of the weight at a time. The weight is never copied.
#pragma once

#include "kernels/cpu/dot_loops.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/row_loops.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

/// Elements of a row that are multiplied at once, so that the operands stay in the L1 cache.
template <typename T>
inline constexpr int64_t kMaxDepth = 4096 / sizeof(Operand<T>) * Dot<T>::kStep;

/// Up to `kPanelRows` consecutive rows of the weight.
struct Panel {
  int64_t first;
  int64_t count;
};

/// Points at element `offset` of each row. The last row stands in for those that are missing.
template <typename T>
void find_rows(const LinearBlock& block, Panel panel, int64_t offset, const T** rows) {
  const T* first = static_cast<const T*>(block.weight) + offset;
  for (int64_t i = 0; i < kPanelRows; ++i) {
    rows[i] = first + (panel.first + min(i, panel.count - 1)) * block.weight_stride;
  }
}

/// Writes the panel's products to `sums`, [rows, kPanelRows], and starts to fetch `next`.
template <typename T>
void multiply_panel(const LinearBlock& block, Panel panel, Panel next, float* sums) {
  const int64_t tiles = chunks_of(block.rows, kTileRows) * kPanelRows / kTileColumns;
  const int64_t steps = chunks_of(block.k, Dot<T>::kStep);
  const int64_t depth = chunks_of(steps, chunks_of(block.k, kMaxDepth<T>)) * Dot<T>::kStep;
  __builtin_memset(sums, 0, block.rows * kPanelRows * sizeof(float));
  for (int64_t offset = 0; offset < block.k; offset += depth) {
    const T* weights[kPanelRows];
    find_rows(block, panel, offset, weights);

    const bool is_last = offset + depth >= block.k;
    const Panel ahead = is_last ? next : panel;
    const int64_t ahead_offset = is_last ? 0 : offset + depth;
    const T* ahead_weights[kPanelRows];
    find_rows(block, ahead, ahead_offset, ahead_weights);
    Lookahead<T> lookahead(ahead_weights, block.fetch_ahead ? ahead.count : 0, tiles);

    const auto* packed =
        static_cast<const Operand<T>*>(block.packed_x) + offset / Dot<T>::kStep * kTileRows;
    for (int64_t row = 0; row < block.rows; row += kTileRows, packed += steps * kTileRows) {
      with_tile_rows(block.rows - row, [&]<int kRows>() {
        dot_columns<T, kRows>(packed, weights, kPanelRows, min(depth, block.k - offset),
                              sums + row * kPanelRows, kPanelRows, lookahead);
      });
    }
  }
}

/// Turns the sums of a panel, and those of its ups when gated, into results.
template <typename T>
void finish_panel(const LinearBlock& block, Panel panel, const float* sums, const float* up_sums) {
  const T* bias = static_cast<const T*>(block.bias);
  for (int64_t row = 0; row < block.rows; ++row) {
    T* out = static_cast<T*>(block.out) + row * block.out_stride + panel.first;
    for (int64_t i = 0; i < panel.count; i += kLanes) {
      const int64_t count = panel.count - i;
      const auto product = [&](const float* from, int64_t weight_row) {
        const Floats value = load(from + row * kPanelRows + i) * block.row_scales[row];
        return bias == nullptr ? value : value + load(bias + weight_row + i, count);
      };
      Floats value = product(sums, panel.first);
      if (block.gated) {
        value = silu(value) * product(up_sums, block.n + panel.first);
      }
      if (block.accumulate) {
        value += load(out + i, count);
      }
      store(out + i, value, count);
    }
  }
}

template <typename T>
void linear_columns(const LinearBlock& block, int64_t begin, int64_t end) {
  alignas(kCacheLine) float sums[2][kMaxBlockRows * kPanelRows];
  const auto panel_at = [&](int64_t first) { return Panel{first, min(kPanelRows, end - first)}; };
  for (Panel panel = panel_at(begin); panel.count > 0;) {
    const Panel next = panel_at(panel.first + panel.count);
    const Panel ups{block.n + panel.first, panel.count};
    multiply_panel<T>(block, panel, block.gated ? ups : next, sums[0]);
    if (block.gated) {
      multiply_panel<T>(block, ups, next, sums[1]);
    }
    finish_panel<T>(block, panel, sums[0], sums[1]);
    panel = next;
  }
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
