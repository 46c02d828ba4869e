// Loops over one row: norms, rotation, the activation and sums.
#pragma once

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

inline Floats silu(Floats x) {
  return x / (1.0F + exp(-x));
}

template <typename T>
float inverse_rms(const void* x, int64_t size, float eps) {
  Floats squares{};
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats value = load(static_cast<const T*>(x) + i, size - i);
    squares = fma(value, value, squares);
  }
  return 1.0F / __builtin_sqrtf(sum_of(squares) / static_cast<float>(size) + eps);
}

template <typename T>
void transform_row(void* out, const void* x, int64_t size, float scale, const void* gains,
                   const float* cos_sin) {
  T* to = static_cast<T*>(out);
  const auto scaled = [&](int64_t i, int64_t count) {
    const Floats value = load(static_cast<const T*>(x) + i, count) * scale;
    return gains == nullptr ? value : value * load(static_cast<const T*>(gains) + i, count);
  };
  if (cos_sin == nullptr) {
    for (int64_t i = 0; i < size; i += kLanes) {
      store(to + i, scaled(i, size - i), size - i);
    }
    return;
  }
  const int64_t half = size / 2;
  for (int64_t i = 0; i < half; i += kLanes) {
    const int64_t count = half - i;
    const Floats first = scaled(i, count);
    const Floats second = scaled(half + i, count);
    const Floats cos = load(cos_sin + i, count);
    const Floats sin = load(cos_sin + half + i, count);
    store(to + i, first * cos - second * sin, count);
    store(to + half + i, second * cos + first * sin, count);
  }
}

template <typename T>
void gated_silu_row(void* out, const void* gate_up, int64_t n) {
  const T* gate = static_cast<const T*>(gate_up);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats value = silu(load(gate + i, n - i)) * load(gate + n + i, n - i);
    store(static_cast<T*>(out) + i, value, n - i);
  }
}

template <typename T>
void sum_copies(void* const* copies, int num_copies, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i += kLanes) {
    Floats sum{};
    for (int copy = 0; copy < num_copies; ++copy) {
      sum += load(static_cast<const T*>(copies[copy]) + i, end - i);
    }
    for (int copy = 0; copy < num_copies; ++copy) {
      store(static_cast<T*>(copies[copy]) + i, sum, end - i);
    }
  }
}

template <typename T>
void weighted_sum(void* out, const WeightedRow* terms, int64_t count, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) {
    Floats sum{};
    for (int64_t term = 0; term < count; ++term) {
      const Floats value = load(static_cast<const T*>(terms[term].row) + i, size - i);
      sum = fma(value, broadcast(terms[term].weight), sum);
    }
    store(static_cast<T*>(out) + i, sum, size - i);
  }
}

template <typename T>
void to_floats(float* out, const void* x, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) {
    store(out + i, load(static_cast<const T*>(x) + i, size - i), size - i);
  }
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
