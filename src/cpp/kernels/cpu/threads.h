#pragma once

#include <cstdint>

namespace twinllm::kernels::cpu {

/// Elements that a thread should get of a simple pass over memory for sharing it to pay.
inline constexpr int64_t kElementsPerThread = 16384;

/// The threads that a kernel called from this thread may use: torch's count where torch is loaded.
int num_threads();

using RangeFunction = void (*)(const void* context, int64_t begin, int64_t end);
void parallel_for(int64_t count, int64_t grain, RangeFunction function, const void* context);

/// Calls `body(begin, end)` on ranges that together cover `[0, count)`, from this thread and any
/// free workers. No range but the last is shorter than `grain`. Rethrows what `body` throws.
template <typename Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  const RangeFunction call = [](const void* context, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  parallel_for(count, grain, call, &body);
}

/// Calls `body(row)` for each of `rows` rows that take about `row_size` elements of work.
template <typename Body>
void for_each_row(int64_t rows, int64_t row_size, const Body& body) {
  parallel_for(rows, 1 + kElementsPerThread / (row_size + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      body(row);
    }
  });
}

}  // namespace twinllm::kernels::cpu
