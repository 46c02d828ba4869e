// Dot products of packed rows with rows that are read where they lie: activations with weights.
// A product is summed in the same order whatever other rows are in its tile.
#pragma once

#include "kernels/cpu/simd.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

inline constexpr int64_t kCacheLine = 64;
/// A register tile holds this many rows of sums, each of `kTileColumns` vectors, and its operands.
inline constexpr int kTileRows = kRegisters == 32 ? 6 : 3;
inline constexpr int kTileColumns = 4;

inline int64_t chunks_of(int64_t size, int64_t chunk) {
  return (size + chunk - 1) / chunk;
}

/// Calls `body.operator()<rows>()`, for `rows` from 1 to `kTileRows`.
template <int kRows = kTileRows, typename Body>
void with_tile_rows(int64_t rows, const Body& body) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      with_tile_rows<kRows - 1>(rows, body);
      return;
    }
  }
  body.template operator()<kRows>();
}

/// The widest piece of a row that one instruction multiplies: `kStep` elements.
template <typename T>
struct Dot {
  using Operand = Floats;
  static constexpr int64_t kStep = kLanes;

  static Operand operand(const T* from) { return load(from); }
  static Floats add(Floats sum, Operand a, Operand b) { return fma(a, b, sum); }
};

#ifdef __AVX512BF16__
template <>
struct Dot<Bf16> {
  using Operand = Words;
  static constexpr int64_t kStep = 2 * kLanes;

  static Operand operand(const Bf16* from) { return read<Words>(from); }
  static Floats add(Floats sum, Operand a, Operand b) {
    return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(a), bits_as<__m512bh>(b));
  }
};
#endif

template <typename T>
using Operand = typename Dot<T>::Operand;

/// The operand of the last `count` elements of a row, padded with zeros.
template <typename T>
Operand<T> last_operand(const T* from, int64_t count) {
  Floats padded{};
  __builtin_memcpy(&padded, from, count * sizeof(T));
  return Dot<T>::operand(reinterpret_cast<const T*>(&padded));
}

/// Packed rows are operands laid out as [tile, step, row in the tile].
template <typename T>
int64_t operands_per_tile(int64_t k) {
  return chunks_of(k, Dot<T>::kStep) * kTileRows;
}

template <typename T>
int64_t packed_bytes(int64_t rows, int64_t k) {
  return chunks_of(rows, kTileRows) * operands_per_tile<T>(k) * int64_t{sizeof(Operand<T>)};
}

template <typename T>
void pack_row(void* packed, int64_t row, const void* x, int64_t k) {
  const T* from = static_cast<const T*>(x);
  auto* to = static_cast<Operand<T>*>(packed) + row / kTileRows * operands_per_tile<T>(k) +
             row % kTileRows;
  int64_t i = 0;
  for (; i + Dot<T>::kStep <= k; i += Dot<T>::kStep, to += kTileRows) {
    *to = Dot<T>::operand(from + i);
  }
  if (i < k) {
    *to = last_operand(from + i, k - i);
  }
}

template <typename T>
inline constexpr int64_t kLineElements = kCacheLine / sizeof(T);

/// Rows that a tile asks for while it works. They are taken to be as long as its own.
template <typename T>
struct RowsAhead {
  const T* const* row;
  int64_t count;
  int64_t offset = 0;

  /// Asks for `count` lines. It goes through one row after the other, since memory is slower when
  /// asked for a line of each.
  [[gnu::always_inline]] void fetch(int64_t length) {
    for (int64_t line = 0; line < count; ++line) {
      __builtin_prefetch(*row + offset);
      offset += kLineElements<T>;
      const bool wraps = offset >= length;
      row += static_cast<int>(wraps);
      offset = wraps ? 0 : offset;
    }
  }
};

/// `sums[r * stride + c] += dot(packed row r, columns[c])` over `depth` elements.
template <typename T, int kRows>
[[gnu::always_inline]] inline void dot_tile(const Operand<T>* packed, const T* const* columns,
                                            int64_t depth, float* sums, int64_t stride,
                                            RowsAhead<T> ahead) {
  constexpr int64_t kStep = Dot<T>::kStep;
  Floats tile[kRows][kTileColumns] = {};
  const auto multiply = [&](const Operand<T>* rows, const auto& column_operand) {
#pragma GCC unroll 4
    for (int c = 0; c < kTileColumns; ++c) {
      const Operand<T> column = column_operand(c);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        tile[r][c] = Dot<T>::add(tile[r][c], rows[r], column);
      }
    }
  };
  // The ragged end goes first, while no sum is in a register that its copy would spill.
  const int64_t whole = depth / kStep * kStep;
  if (whole < depth) [[unlikely]] {
    Operand<T> last[kTileColumns];
    for (int c = 0; c < kTileColumns; ++c) {
      last[c] = last_operand(columns[c] + whole, depth - whole);
    }
    multiply(packed + whole / kStep * kTileRows, [&](int c) { return last[c]; });
  }
  int64_t i = 0;
  if (ahead.count > 0) {
    for (; i + kLineElements<T> <= whole; i += kLineElements<T>) {
      ahead.fetch(depth);
      for (int64_t j = i; j < i + kLineElements<T>; j += kStep, packed += kTileRows) {
        multiply(packed, [&](int c) { return Dot<T>::operand(columns[c] + j); });
      }
    }
  }
  for (; i < whole; i += kStep, packed += kTileRows) {
    multiply(packed, [&](int c) { return Dot<T>::operand(columns[c] + i); });
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const FourFloats row = sum_each(tile[r][0], tile[r][1], tile[r][2], tile[r][3]);
    write(sums + r * stride, read<FourFloats>(sums + r * stride) + row);
  }
}

/// Deals out rows that are needed next evenly among the tiles before them, so that memory works all
/// through the arithmetic.
template <typename T>
class Lookahead {
 public:
  Lookahead(const T* const* rows, int64_t count, int64_t tiles)
      : next_(rows), count_(count), tiles_(tiles) {}

  RowsAhead<T> deal() {
    const T* const* first = next_;
    for (owed_ += count_; owed_ >= tiles_; owed_ -= tiles_) {
      ++next_;
    }
    return {first, next_ - first};
  }

 private:
  const T* const* next_;
  int64_t count_;
  int64_t tiles_;
  int64_t owed_ = 0;  // In rows, times `tiles_`.
};

/// `dot_tile` across `count` columns, rounded up to whole tiles.
template <typename T, int kRows>
[[gnu::noinline]] void dot_columns(const Operand<T>* packed, const T* const* columns, int64_t count,
                                   int64_t depth, float* sums, int64_t stride,
                                   Lookahead<T>& lookahead) {
  for (int64_t c = 0; c < count; c += kTileColumns) {
    dot_tile<T, kRows>(packed, columns + c, depth, sums + c, stride, lookahead.deal());
  }
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
