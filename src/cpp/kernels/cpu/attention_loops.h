// Attention of a block of queries, with a running softmax over chunks of keys. Chunks start at
// fixed positions, so a token's result is the same in a prefill, in a chunk of one and in a decode
// step.
#pragma once

#include "kernels/cpu/dot_loops.h"
#include "kernels/cpu/routines.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

inline constexpr int64_t kChunkKeys = 64;

/// `outputs[r] = outputs[r] * decays[r] + sum of weights[r, key] * values[key]`, for `kVectors`
/// vectors of the head from element `offset` on. A lone vector may be cut short by `head_size`.
template <typename T, int kRows, int kVectors>
[[gnu::noinline]] void add_values(float* outputs, int64_t stride, const float* decays,
                                  const float* weights, const T* const* values, int64_t keys,
                                  int64_t offset, int64_t head_size) {
  Floats tile[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    tile[r][i % kVectors] = load(outputs + r * stride + offset + i % kVectors * kLanes) * decays[r];
  }
  for (int64_t key = 0; key < keys; ++key) {
    const T* from = values[key] + offset;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Floats value = kVectors > 1 ? load(from + v * kLanes) : load(from, head_size - offset);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        tile[r][v] = fma(broadcast(weights[r * kChunkKeys + key]), value, tile[r][v]);
      }
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    store(outputs + r * stride + offset + i % kVectors * kLanes, tile[r][i % kVectors]);
  }
}

template <typename T>
class BlockAttention {
 public:
  static int64_t scratch_bytes(int64_t head_size) {
    return packed_bytes<T>(kMaxQueryRows, head_size) +
           kMaxQueryRows * chunks_of(head_size, kLanes) * int64_t{sizeof(Floats)};
  }

  static void run(const QueryBlock& block, void* scratch) {
    BlockAttention attention(block, scratch);
    attention.attend();
    attention.write_results();
  }

 private:
  /// The keys of a chunk, then its values.
  using Chunk = const T * [2 * kChunkKeys];

  BlockAttention(const QueryBlock& block, void* scratch)
      : block_(block),
        queries_(static_cast<Operand<T>*>(scratch)),
        outputs_(reinterpret_cast<float*>(static_cast<char*>(scratch) +
                                          packed_bytes<T>(kMaxQueryRows, block.head_size))),
        stride_(chunks_of(block.head_size, kLanes) * kLanes) {
    __builtin_memset(outputs_, 0, block.rows * stride_ * sizeof(float));
    for (int64_t row = 0; row < block.rows; ++row) {
      const T* query = static_cast<const T*>(block.queries) + offset_of(row, block.query_stride);
      pack_row<T>(queries_, row, query, block.head_size);
      ends_[row] = block.first_position + (block.first_row + row) / block.group + 1;
      peaks_[row] = -__FLT_MAX__;  // Finite, so that a chunk that is all masked adds zeros.
      totals_[row] = Floats{};
    }
  }

  [[nodiscard]] int64_t offset_of(int64_t row, int64_t token_stride) const {
    const int64_t index = block_.first_row + row;
    return index / block_.group * token_stride + index % block_.group * block_.head_size;
  }

  /// A row sees the positions `[begin_of(row), ends_[row])`.
  [[nodiscard]] int64_t begin_of(int64_t row) const {
    return max<int64_t>(0, ends_[row] - block_.window);
  }

  /// Positions that no row sees may hold anything, so the nearest one that is seen stands in.
  void find_chunk(int64_t start, Chunk& chunk) const {
    const int64_t end = ends_[block_.rows - 1];
    int64_t position = max(start, begin_of(0));
    const int32_t* block = block_.blocks + position / block_.block_size;
    int64_t offset = position % block_.block_size;
    for (int64_t i = 0; i < kChunkKeys; ++i) {
      if (position < start + i && position + 1 < end) {
        ++position;
        if (++offset == block_.block_size) {
          offset = 0;
          ++block;
        }
      }
      chunk[i] = static_cast<const T*>(block_.keys) + *block * block_.block_stride +
                 offset * block_.head_size;
      chunk[kChunkKeys + i] = chunk[i] + block_.value_offset;
    }
  }

  void attend() {
    const int64_t end = ends_[block_.rows - 1];
    const int64_t calls = chunks_of(block_.rows, kTileRows) * kChunkKeys / kTileColumns;
    int64_t start = begin_of(0) / kChunkKeys * kChunkKeys;
    Chunk chunks[2];
    find_chunk(start, chunks[0]);
    Lookahead<T>(chunks[0], 2 * kChunkKeys, block_.head_size, 1).advance();
    for (int turn = 0; start < end; start += kChunkKeys, turn = 1 - turn) {
      const bool has_next = start + kChunkKeys < end;
      if (has_next) {
        find_chunk(start + kChunkKeys, chunks[1 - turn]);
      }
      Lookahead<T> lookahead(chunks[1 - turn], has_next ? 2 * kChunkKeys : 0, block_.head_size,
                             calls);
      for (int64_t row = 0; row < block_.rows; row += kTileRows) {
        with_tile_rows(block_.rows - row, [&]<int kRows>() {
          this->template attend_tile<kRows>(row, start, chunks[turn], lookahead);
        });
      }
    }
  }

  template <int kRows>
  void attend_tile(int64_t row, int64_t start, const Chunk& chunk, Lookahead<T>& lookahead) {
    const int64_t keys = min(kChunkKeys, ends_[row + kRows - 1] - start);
    if (keys <= 0 || begin_of(row) >= start + kChunkKeys) {
      return;
    }
    const int64_t size = block_.head_size;
    dot_columns<T, kRows, false>(queries_ + row / kTileRows * operands_per_tile<T>(size), chunk,
                                 keys, size, scores_, kChunkKeys, lookahead);
    float decays[kRows];
    weigh(row, kRows, start, keys, decays);
    float* outputs = outputs_ + row * stride_;
    const T* const* values = chunk + kChunkKeys;
    int64_t i = 0;
    for (; i + kTileColumns * kLanes <= size; i += kTileColumns * kLanes) {
      add_values<T, kRows, kTileColumns>(outputs, stride_, decays, scores_, values, keys, i, size);
    }
    for (; i < size; i += kLanes) {
      add_values<T, kRows, 1>(outputs, stride_, decays, scores_, values, keys, i, size);
    }
  }

  /// Turns scores into softmax weights, and finds what each row's earlier weights shrink by.
  [[gnu::noinline]] void weigh(int64_t first_row, int rows, int64_t start, int64_t keys,
                               float* decays) {
    for (int r = 0; r < rows; ++r) {
      const int64_t row = first_row + r;
      float* scores = scores_ + r * kChunkKeys;
      const auto begin = static_cast<int32_t>(begin_of(row) - start);
      const auto end = static_cast<int32_t>(ends_[row] - start);
      Floats peak = broadcast(peaks_[row]);
      Ints key = lane_indices();
      for (int64_t i = 0; i < keys; i += kLanes, key += int32_t{kLanes}) {
        Floats score = key >= begin ? load(scores + i) * block_.scale : -kInfinity;
        score = key < end ? score : -kInfinity;
        store(scores + i, score);
        peak = max(peak, score);
      }
      peak = broadcast(max_of(peak));
      const Floats decay = exp(peaks_[row] - peak);
      Floats total = totals_[row] * decay;
      for (int64_t i = 0; i < keys; i += kLanes) {
        const Floats weight = exp(load(scores + i) - peak);
        store(scores + i, weight);
        total += weight;
      }
      decays[r] = decay[0];
      peaks_[row] = peak[0];
      totals_[row] = total;
    }
  }

  void write_results() const {
    const int64_t size = block_.head_size;
    for (int64_t row = 0; row < block_.rows; ++row) {
      T* out = static_cast<T*>(block_.out) + offset_of(row, block_.out_stride);
      const float share = 1.0F / sum_of(totals_[row]);
      for (int64_t i = 0; i < size; i += kLanes) {
        store(out + i, load(outputs_ + row * stride_ + i) * share, size - i);
      }
    }
  }

  /// The sums of each row's weights, lane by lane.
  Floats totals_[kMaxQueryRows];
  float scores_[kTileRows * kChunkKeys] = {};
  float peaks_[kMaxQueryRows];
  int64_t ends_[kMaxQueryRows];
  const QueryBlock& block_;
  Operand<T>* queries_;
  float* outputs_;  // [rows, stride_]
  int64_t stride_;
};

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
