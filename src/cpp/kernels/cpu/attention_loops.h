// Attention of a block of queries, with a running softmax over the chunks of each segment of keys.
// Chunks and segments start at fixed positions, so a token's result is the same in a prefill, in a
// chunk of one and in a decode step, and however many threads share the segments.
#pragma once

#include "kernels/cpu/outer_loops.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/softmax_state.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

inline constexpr int64_t kChunkKeys = 64;
inline constexpr int64_t kChunkVectors = kChunkKeys / kLanes;
static_assert(kSegmentKeys % kChunkKeys == 0);

template <typename T>
class BlockAttention {
 public:
  static int64_t scratch_bytes(int64_t head_size) {
    return (kMaxQueryRows + kChunkKeys) * steps_of(head_size) * int64_t{sizeof(Operand<T>)} +
           2 * SoftmaxState::bytes(kMaxQueryRows, head_size);
  }

  static void attend(const QueryBlock& block, void* scratch) {
    BlockAttention attention(block, scratch);
    const SoftmaxState all = state_at(block, attention.states_, 0);
    const SoftmaxState later = state_at(block, attention.states_, 1);
    int64_t segment = attention.begin_of(0) / kSegmentKeys;
    attention.gather(segment, all);
    while (++segment * kSegmentKeys < attention.end()) {
      attention.gather(segment, later);
      all.merge(later);
    }
    write_results(block, all);
  }

  static void attend_segment(const QueryBlock& block, int64_t segment, void* scratch, void* state) {
    BlockAttention(block, scratch).gather(segment, state_at(block, state, 0));
  }

  static void merge_segments(const QueryBlock& block, void* states, int64_t count) {
    const SoftmaxState all = state_at(block, states, 0);
    for (int64_t index = 1; index < count; ++index) {
      all.merge(state_at(block, states, index));
    }
    write_results(block, all);
  }

 private:
  /// Each key of a chunk and then its value: two streams from memory are faster than one.
  using Chunk = const T * [2 * kChunkKeys];

  static int64_t steps_of(int64_t head_size) { return chunks_of(head_size, Dot<T>::kStep); }

  static SoftmaxState state_at(const QueryBlock& block, void* states, int64_t index) {
    return {static_cast<char*>(states) + index * SoftmaxState::bytes(block.rows, block.head_size),
            block.rows, block.head_size};
  }

  static int64_t offset_of(const QueryBlock& block, int64_t row, int64_t token_stride) {
    const int64_t index = block.first_row + row;
    return index / block.group * token_stride + index % block.group * block.head_size;
  }

  static void write_results(const QueryBlock& block, const SoftmaxState& state) {
    for (int64_t row = 0; row < block.rows; ++row) {
      T* out = static_cast<T*>(block.out) + offset_of(block, row, block.out_stride);
      const float share = 1.0F / sum_of(state.total(row));
      for (int64_t i = 0; i < block.head_size; i += kLanes) {
        store(out + i, state.output(row)[i / kLanes] * share, block.head_size - i);
      }
    }
  }

  BlockAttention(const QueryBlock& block, void* scratch)
      : block_(block),
        query_stride_(steps_of(block.head_size) * Dot<T>::kStep),
        packed_(static_cast<Operand<T>*>(scratch)),
        queries_(reinterpret_cast<Factor<T>*>(packed_ + kChunkKeys * steps_of(block.head_size))),
        states_(queries_ + kMaxQueryRows * query_stride_) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const T* query =
          static_cast<const T*>(block.queries) + offset_of(block, row, block.query_stride);
      for (int64_t i = 0; i < block.head_size; i += Dot<T>::kStep) {
        const int64_t left = block.head_size - i;
        write(queries_ + row * query_stride_ + i,
              left >= Dot<T>::kStep ? Dot<T>::operand(query + i) : last_operand(query + i, left));
      }
      ends_[row] = block.first_position + (block.first_row + row) / block.group + 1;
    }
  }

  /// A row sees the positions `[begin_of(row), ends_[row])`.
  [[nodiscard]] int64_t begin_of(int64_t row) const {
    return max<int64_t>(0, ends_[row] - block_.window);
  }
  [[nodiscard]] int64_t end() const { return ends_[block_.rows - 1]; }

  /// Positions that no row sees may hold anything, so the nearest one that is seen stands in.
  void find_chunk(int64_t start, Chunk& chunk) const {
    int64_t position = max(start, begin_of(0));
    const int32_t* block = block_.blocks + position / block_.block_size;
    int64_t offset = position % block_.block_size;
    for (int64_t i = 0; i < kChunkKeys; ++i) {
      if (position < start + i && position + 1 < end()) {
        ++position;
        if (++offset == block_.block_size) {
          offset = 0;
          ++block;
        }
      }
      chunk[2 * i] = static_cast<const T*>(block_.keys) + *block * block_.block_stride +
                     offset * block_.head_size;
      chunk[2 * i + 1] = chunk[2 * i] + block_.value_offset;
    }
  }

  /// Finds the chunk at `start`, if there is one, and makes it the one to fetch.
  void look_at(int64_t start, Chunk& chunk) {
    const int64_t keys = min(kChunkKeys, max<int64_t>(0, end() - start));
    if (keys > 0) {
      find_chunk(start, chunk);
    }
    unfetched_ = chunk;
    unfetched_end_ = chunk + 2 * keys;
  }

  /// Asks for `count` more keys and values. Memory is fastest when the calls are spread over all
  /// the work on the chunk before, each with its share of the time that one tile of rows takes.
  [[gnu::always_inline]] void fetch(int64_t count) {
    const T* const* stop = unfetched_ + min<int64_t>(count, unfetched_end_ - unfetched_);
    for (const T* const* head = unfetched_; head != stop; ++head) {
      for (int64_t i = 0; i < block_.head_size; i += kLineElements<T>) {
        __builtin_prefetch(*head + i);
      }
    }
    unfetched_ = stop;
  }

  /// Leaves in `state` what the rows gather from the keys of one segment.
  [[gnu::noinline]] void gather(int64_t segment, const SoftmaxState& state) {
    state.clear();
    const int64_t stop = min(end(), (segment + 1) * kSegmentKeys);
    int64_t start = max(segment * kSegmentKeys, begin_of(0) / kChunkKeys * kChunkKeys);
    look_at(start, chunks_[0]);
    fetch(2 * kChunkKeys);
    for (int turn = 0; start < stop; start += kChunkKeys, turn = 1 - turn) {
      const int64_t keys = min(kChunkKeys, stop - start);
      look_at(start + kChunkKeys, chunks_[1 - turn]);
      pack_keys(chunks_[turn], keys);
      for_each_tile(start, [&]<int kRows>(int64_t row, int64_t seen) {
        fetch(kChunkKeys / 4);
        this->template score<kRows>(row, seen);
        fetch(kChunkKeys / 4);
        this->template weigh<kRows>(row, start, state);
      });
      pack_values(chunks_[turn], keys);
      for_each_tile(start, [&]<int kRows>(int64_t row, int64_t seen) {
        fetch(kChunkKeys / 4);
        const int64_t vectors = chunks_of(block_.head_size, kLanes);
        int64_t vector = 0;
        for (; vector + kTileColumns <= vectors; vector += kTileColumns) {
          this->template add_values<kRows, kTileColumns>(row, seen, vector, state);
        }
        for (; vector < vectors; ++vector) {
          this->template add_values<kRows, 1>(row, seen, vector, state);
        }
      });
    }
  }

  /// Calls `body<rows>(row, seen)` for each tile that sees some of the chunk's first `seen` keys.
  template <typename Body>
  void for_each_tile(int64_t start, const Body& body) {
    for (int64_t row = 0; row < block_.rows; row += kTileRows) {
      with_tile_rows(block_.rows - row, [&]<int kRows>() {
        const int64_t seen = min(kChunkKeys, ends_[row + kRows - 1] - start);
        if (seen > 0 && begin_of(row) < start + kChunkKeys) {
          body.template operator()<kRows>(row, seen);
        }
      });
    }
  }

  /// Packs the keys as the columns of a matrix.
  [[gnu::noinline]] void pack_keys(const Chunk& chunk, int64_t keys) {
    const int64_t size = block_.head_size;
    for (int64_t vector = 0; vector * kLanes < keys; ++vector) {
      fetch(kLanes * 3 / 4);
      const auto key = [&](int64_t lane) { return chunk[2 * (vector * kLanes + lane)]; };
      Operand<T>* to = packed_ + vector;
      int64_t i = 0;
      for (; i + Dot<T>::kStep <= size; i += Dot<T>::kStep, to += kChunkKeys) {
        pack_square<T>(to, kChunkVectors, [&](int lane) { return Dot<T>::operand(key(lane) + i); });
      }
      if (i < size) {
        pack_square<T>(to, kChunkVectors,
                       [&](int lane) { return last_operand(key(lane) + i, size - i); });
      }
    }
  }

  /// Packs the values as the rows of a matrix.
  [[gnu::noinline]] void pack_values(const Chunk& chunk, int64_t keys) {
    const int64_t size = block_.head_size;
    Operand<T>* to = packed_;
    for (int64_t key = 0; key < keys; key += kTermsPerLane<T>) {
      if (key % 8 == 0) {
        fetch(4);
      }
      const auto value = [&](int64_t term) { return chunk[2 * (key + term) + 1]; };
      int64_t i = 0;
      for (; i + kLanes <= size; i += kLanes) {
        *to++ = interleave<T>([&](int term) { return load(value(term) + i); });
      }
      if (i < size) {
        *to++ = interleave<T>([&](int term) { return load(value(term) + i, size - i); });
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] void score(int64_t row, int64_t keys) {
    for (int64_t vector = 0; vector * kLanes < keys; vector += kTileColumns) {
      Floats tile[kRows][kTileColumns] = {};
      add_product<T>(tile, {.rows = queries_ + row * query_stride_,
                            .row_stride = query_stride_,
                            .matrix = packed_ + vector,
                            .matrix_stride = kChunkVectors,
                            .steps = chunks_of(block_.head_size, kTermsPerLane<T>)});
      const float scale = block_.scale;
      for_tile<kRows, kTileColumns>(
          [&](int r, int v) { scores_[r][vector + v] = tile[r][v] * scale; });
    }
  }

  /// Also hides whatever stands in the places of keys that were not packed or scored.
  void mask(int64_t row, int64_t start, Floats (&scores)[kChunkVectors]) const {
    const auto begin = static_cast<int32_t>(begin_of(row) - start);
    const auto end = static_cast<int32_t>(ends_[row] - start);
    Ints key = lane_indices();
    for (Floats& score : scores) {
      score = key >= begin ? score : -kInfinity;
      score = key < end ? score : -kInfinity;
      key += int32_t{kLanes};
    }
  }

  /// Turns scores into softmax weights, and finds what each row's earlier weights shrink by.
  template <int kRows>
  [[gnu::noinline]] void weigh(int64_t row, int64_t start, const SoftmaxState& state) {
    if (ends_[row] < start + kChunkKeys || begin_of(row + kRows - 1) > start) {
      for (int r = 0; r < kRows; ++r) {
        mask(row + r, start, scores_[r]);
      }
    }
    // In loops of their own, the rows' chains of dependent instructions run side by side.
    Floats peaks[kRows];
    for (int r = 0; r < kRows; ++r) {
      Floats peak = state.peak(row + r);
      for (const Floats& score : scores_[r]) {
        peak = max(peak, score);
      }
      peaks[r] = broadcast(max_of(peak));
    }
    for (int r = 0; r < kRows; ++r) {
      const Floats decay = exp(state.peak(row + r) - peaks[r]);
      Floats total{};
      for (int64_t v = 0; v < kChunkVectors; ++v) {
        const Floats weight = exp(scores_[r][v] - peaks[r]);
        store(&weights_[row + r][v * kLanes], weight);
        total += weight;
      }
      decays_[row + r] = decay[0];
      state.peak(row + r) = peaks[r];
      state.total(row + r) = fma(state.total(row + r), decay, total);
    }
  }

  /// Decays `kVectors` vectors of each row's output, and adds the weighted values.
  template <int kRows, int kVectors>
  [[gnu::noinline]] void add_values(int64_t row, int64_t keys, int64_t vector,
                                    const SoftmaxState& state) {
    Floats* outputs = state.output(row) + vector;
    const int64_t stride = state.stride();
    Floats tile[kRows][kVectors];
    for_tile<kRows, kVectors>(
        [&](int r, int v) { tile[r][v] = outputs[r * stride + v] * decays_[row + r]; });
    add_product<T>(tile, {.rows = weights_[row],
                          .row_stride = kChunkKeys,
                          .matrix = packed_ + vector,
                          .matrix_stride = chunks_of(block_.head_size, kLanes),
                          .steps = chunks_of(keys, kTermsPerLane<T>)});
    for_tile<kRows, kVectors>([&](int r, int v) { outputs[r * stride + v] = tile[r][v]; });
  }

  Floats scores_[kTileRows][kChunkVectors] = {};
  Factor<T> weights_[kMaxQueryRows][kChunkKeys];
  float decays_[kMaxQueryRows];
  Chunk chunks_[2];
  int64_t ends_[kMaxQueryRows];
  const QueryBlock& block_;
  int64_t query_stride_;
  Operand<T>* packed_;  // A chunk's keys, and then its values.
  Factor<T>* queries_;
  void* states_;
  const T* const* unfetched_ = nullptr;
  const T* const* unfetched_end_ = nullptr;
};

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
