// The line between the CPU operations, which split the work and own the memory,
// and their inner loops, which are compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "base/data_type.h"
#include "kernels/cpu/instruction_set.h"

namespace twinllm::kernels::cpu {

/// A multiple of the rows in every set's register tile. Blocks of packed rows start on one.
inline constexpr int64_t kBlockRowStep = 6;
/// Rows of `x` in one `LinearBlock`.
inline constexpr int64_t kMaxBlockRows = 32 * kBlockRowStep;
/// Query rows in one `QueryBlock`.
inline constexpr int64_t kMaxQueryRows = 16 * kBlockRowStep;
/// Keys are attended to in segments of this many, which threads can take one each.
inline constexpr int64_t kSegmentKeys = 512;
/// Rows of `weight` that are multiplied together.
inline constexpr int64_t kPanelRows = 16;

/// Some rows of a linear layer's output. Strides are in elements.
struct LinearBlock {
  void* out;
  int64_t out_stride;
  const void* packed_x;
  const float* row_scales;
  int64_t rows;
  const void* weight;
  int64_t weight_stride;
  const void* bias;  // May be null.
  int64_t n;
  int64_t k;
  bool gated;
  bool accumulate;
  bool fetch_ahead;  // Asks for the next panel of the weight while it multiplies this one.
};

/// Queries of one sequence that share a KV head. Row `r` is head `r % group` of new token
/// `r / group`, and the pointers are those of row 0. Strides are in elements.
struct QueryBlock {
  void* out;
  int64_t out_stride;
  const void* queries;
  int64_t query_stride;
  int64_t first_row;
  int64_t rows;
  int64_t group;
  int64_t head_size;
  int64_t first_position;  // Of the first new token.
  int64_t window;          // Positive.
  float scale;
  const void* keys;  // This KV head in block 0 of the cache.
  int64_t value_offset;
  int64_t block_stride;
  int64_t block_size;
  const int32_t* blocks;
};

struct WeightedRow {
  const void* row;
  float weight;
};

/// The inner loops for one data type. Scratch and packed memory is 64-byte aligned.
struct Routines {
  /// `1 / sqrt(mean(x^2) + eps)`.
  float (*inverse_rms)(const void* x, int64_t size, float eps);
  /// `out = x * scale * gains`, rotated by `cos_sin`. Either may be null, and `out` may be `x`.
  void (*transform_row)(void* out, const void* x, int64_t size, float scale, const void* gains,
                        const float* cos_sin);
  void (*gated_silu)(void* out, const void* gate_up, int64_t n);
  /// Gives the elements `[begin, end)` of every copy their sum over the copies, taken in float32.
  void (*sum_copies)(void* const* copies, int num_copies, int64_t begin, int64_t end);
  /// `out` may be one of the rows.
  void (*weighted_sum)(void* out, const WeightedRow* terms, int64_t count, int64_t size);
  void (*to_floats)(float* out, const void* x, int64_t size);

  /// The size of `rows` packed rows, which is also where a block that follows them starts.
  int64_t (*packed_bytes)(int64_t rows, int64_t k);
  void (*pack_row)(void* packed, int64_t row, const void* x, int64_t k);
  /// Computes the columns `[begin, end)`.
  void (*linear)(const LinearBlock& block, int64_t begin, int64_t end);

  int64_t (*attention_scratch_bytes)(int64_t head_size);
  void (*attend)(const QueryBlock& block, void* scratch);
  /// `attend` in parts, with the same bits: each segment that the block sees fills a state, and
  /// the states, one after the other in memory, are merged into the output.
  int64_t (*attention_state_bytes)(int64_t rows, int64_t head_size);
  void (*attend_segment)(const QueryBlock& block, int64_t segment, void* scratch, void* state);
  void (*merge_segments)(const QueryBlock& block, void* states, int64_t count);
};

template <InstructionSet kSet, DataType kType>
const Routines& routines_for();

/// The routines of the instruction set in use. `type` is a floating type.
const Routines& routines(DataType type);

}  // namespace twinllm::kernels::cpu
