// A thin vector layer. Code over it is written once, in a header, and compiled once for each
// instruction set; see simd_target.h for the rule that keeps the copies apart.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd_target.h"

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

enum class Half : uint16_t {};
enum class Bf16 : uint16_t {};

inline constexpr float kInfinity = __builtin_inff();

template <typename T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
T max(T a, T b) {
  return b > a ? b : a;
}

inline Floats broadcast(float value) {
  return value - Floats{};
}

/// 0, 1, 2 and so on.
inline Ints lane_indices() {
  Ints indices{};
  for (int lane = 0; lane < kLanes; ++lane) {
    indices[lane] = lane;
  }
  return indices;
}

inline float sum_of(Floats value) {
  return sum_each(value, value, value, value)[0];
}

inline float max_of(Floats value) {
#pragma GCC unroll 4
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Floats partners{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) {
      partners[lane] = value[lane ^ distance];
    }
    value = max(value, partners);
  }
  return value[0];
}

/// Reads a vector from memory of any alignment.
template <typename Vector>
Vector read(const void* from) {
  Vector value;
  __builtin_memcpy(&value, from, sizeof(value));
  return value;
}

template <typename Vector>
void write(void* to, Vector value) {
  __builtin_memcpy(to, &value, sizeof(value));
}

inline Floats load(const float* from) {
  return read<Floats>(from);
}
inline Floats load(const Half* from) {
  return from_half(read<Shorts>(from));
}
inline Floats load(const Bf16* from) {
  return bits_as<Floats>(widen(read<Shorts>(from)) << 16U);
}

inline void store(float* to, Floats value) {
  write(to, value);
}
inline void store(Half* to, Floats value) {
  write(to, to_half(value));
}
inline void store(Bf16* to, Floats value) {
#ifdef __AVX512BF16__
  write(to, _mm512_cvtneps_pbh(value));
#else
  const auto bits = bits_as<Words>(value);
  const Words rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;  // Ties go to even.
  const Words kept = (bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : rounded;
  write(to, __builtin_convertvector(kept, Shorts));
#endif
}

/// Loads `count` elements, or a whole vector if that is fewer. The other lanes are zero.
template <typename T>
Floats load(const T* from, int64_t count) {
  if (count >= kLanes) [[likely]] {
    return load(from);
  }
  Floats padded{};
  __builtin_memcpy(&padded, from, count * sizeof(T));
  return load(reinterpret_cast<const T*>(&padded));
}

/// Stores `count` elements, or a whole vector if that is fewer.
template <typename T>
void store(T* to, Floats value, int64_t count) {
  if (count >= kLanes) [[likely]] {
    store(to, value);
    return;
  }
  Floats padded{};
  store(reinterpret_cast<T*>(&padded), value);
  __builtin_memcpy(to, &padded, count * sizeof(T));
}

/// Within 3e-7 of e^x, relatively. Exactly 1 at 0, 0 below -87 and e^88 above 88; keeps NaN.
inline Floats exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Floats bounded = min(max(x, broadcast(-87.0F)), broadcast(88.0F));
  const Floats shifted = fma(bounded, broadcast(1.44269504F), broadcast(kRounder));
  const Floats power = shifted - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest =
      fma(power, broadcast(2.12194440e-4F), fma(power, broadcast(-0.693359375F), bounded));
  Floats series = fma(rest, broadcast(1.0F / 720), broadcast(1.0F / 120));
  series = fma(series, rest, broadcast(1.0F / 24));
  series = fma(series, rest, broadcast(1.0F / 6));
  series = fma(series, rest, broadcast(0.5F));
  series = fma(series, rest, broadcast(1.0F));
  series = fma(series, rest, broadcast(1.0F));
  const auto two_to_power = bits_as<Floats>((bits_as<Words>(shifted) + 127U) << 23U);
  return x < -87.0F ? Floats{} : series * two_to_power;
}

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
