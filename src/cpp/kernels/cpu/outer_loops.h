// Products of a few rows with a small matrix that is packed first. Each sum stays in one lane,
// which suits sums too short to pay for adding up the lanes, and is taken in the same order
// whatever other rows are in its tile.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/cpu/dot_loops.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

/// The terms of a sum that one lane of an operand holds.
template <typename T>
inline constexpr int64_t kTermsPerLane = Dot<T>::kStep / kLanes;

/// An element of the rows, of which 32 bits are multiplied at once.
template <typename T>
using Factor = std::conditional_t<kTermsPerLane<T> == 1, float, T>;

/// Exchanges the lanes of `low` whose index has the bit `kBit` with those of `high` that lack it.
template <int kBit, typename Vector, int... kLane>
[[gnu::always_inline]] inline void exchange(Vector& low, Vector& high,
                                            std::integer_sequence<int, kLane...> /*lanes*/) {
  const Vector first = low;
  low = __builtin_shufflevector(first, high, (kLane & kBit ? kLanes + kLane - kBit : kLane)...);
  high = __builtin_shufflevector(first, high, (kLane & kBit ? kLanes + kLane : kLane + kBit)...);
}

template <int kBit = kLanes / 2, typename Vector>
[[gnu::always_inline]] inline void transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kBit) == 0) {
      exchange<kBit>(square[i], square[i | kBit], std::make_integer_sequence<int, kLanes>{});
    }
  }
  if constexpr (kBit > 1) {
    transpose<kBit / 2>(square);
  }
}

/// Packs one step of `kLanes` columns, each contiguous, into `kLanes` operands `stride` apart.
template <typename T, typename Read>
[[gnu::always_inline]] inline void pack_square(Operand<T>* to, int64_t stride, const Read& column) {
  Operand<T> square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    square[i] = column(i);
  }
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    to[i * stride] = square[i];
  }
}

/// The operand of one step, whose `kTermsPerLane` rows of the matrix are `row(0)` and so on.
template <typename T, typename Read>
[[gnu::always_inline]] inline Operand<T> interleave(const Read& row) {
  if constexpr (kTermsPerLane<T> == 1) {
    return row(0);
  } else {
    return bits_as<Words>(row(0)) >> 16U | bits_as<Words>(row(1));
  }
}

/// `kRows` rows of factors, and a matrix whose operands are laid out as [step, vector of columns].
template <typename T>
struct OuterProduct {
  const Factor<T>* rows;
  int64_t row_stride;
  const Operand<T>* matrix;
  int64_t matrix_stride;
  int64_t steps;
};

/// Adds the product with the first `kVectors` vectors of columns to `tile`.
template <typename T, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_product(Floats (&tile)[kRows][kVectors],
                                               const OuterProduct<T>& product) {
  const Operand<T>* columns = product.matrix;
  for (int64_t step = 0; step < product.steps; ++step, columns += product.matrix_stride) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Factor<T>* factors = product.rows + r * product.row_stride + step * kTermsPerLane<T>;
      const auto spread = bits_as<Operand<T>>(read<uint32_t>(factors) + Words{});
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        tile[r][v] = Dot<T>::add(tile[r][v], spread, columns[v]);
      }
    }
  }
}

/// Calls `body(r, v)` for each vector of a register tile.
template <int kRows, int kVectors, typename Body>
[[gnu::always_inline]] inline void for_tile(const Body& body) {
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    body(i / kVectors, i % kVectors);
  }
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
