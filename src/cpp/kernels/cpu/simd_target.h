// The operations whose spelling depends on the instructions that a file is compiled with.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// The linker keeps one copy of an inline function, whichever instructions it was compiled with. So
// all code that is compiled once for each set lives in this namespace and calls nothing outside it.
#if defined(__AVX512BF16__)
#define TWINLLM_SIMD avx512_bf16
#elif defined(__AVX512F__)
#define TWINLLM_SIMD avx512
#elif defined(__AVX2__)
#define TWINLLM_SIMD avx2
#else
#define TWINLLM_SIMD baseline
#endif

namespace twinllm::kernels::cpu::TWINLLM_SIMD {

#if defined(__AVX512F__)
inline constexpr int64_t kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int64_t kLanes = 8;
#else
inline constexpr int64_t kLanes = 4;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

// The compiler's vectors: arithmetic, comparisons, `?:` and `[]` work lane by lane.
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
using FourFloats = float __attribute__((vector_size(16)));

template <typename To, typename From>
To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

#if defined(__AVX512F__)

// The unmasked forms of several intrinsics make g++ 12 warn about its own header.
inline constexpr __mmask16 kAllLanes = 0xFFFF;

inline Floats fma(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}
inline Words widen(Shorts value) {
  return bits_as<Words>(_mm512_maskz_cvtepu16_epi32(kAllLanes, bits_as<__m256i>(value)));
}
inline Floats from_half(Shorts value) {
  return _mm512_maskz_cvtph_ps(kAllLanes, bits_as<__m256i>(value));
}
inline Shorts to_half(Floats value) {
  return bits_as<Shorts>(_mm512_maskz_cvtps_ph(kAllLanes, value, _MM_FROUND_TO_NEAREST_INT));
}

/// The sum of the lanes of each argument.
inline FourFloats sum_each(Floats a, Floats b, Floats c, Floats d) {
  const auto fold = [](Floats x, Floats y) -> Floats {
    return _mm512_maskz_shuffle_ps(kAllLanes, x, y, 0x88) +
           _mm512_maskz_shuffle_ps(kAllLanes, x, y, 0xDD);
  };
  const Floats all = fold(fold(a, b), fold(c, d));
  const auto half = __builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7) +
                    __builtin_shufflevector(all, all, 8, 9, 10, 11, 12, 13, 14, 15);
  return __builtin_shufflevector(half, half, 0, 1, 2, 3) +
         __builtin_shufflevector(half, half, 4, 5, 6, 7);
}

#elif defined(__AVX2__)

inline Floats fma(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
inline Words widen(Shorts value) {
  return bits_as<Words>(_mm256_cvtepu16_epi32(bits_as<__m128i>(value)));
}
inline Floats from_half(Shorts value) {
  return _mm256_cvtph_ps(bits_as<__m128i>(value));
}
inline Shorts to_half(Floats value) {
  return bits_as<Shorts>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

inline FourFloats sum_each(Floats a, Floats b, Floats c, Floats d) {
  const auto fold = [](Floats x, Floats y) -> Floats {
    return _mm256_shuffle_ps(x, y, 0x88) + _mm256_shuffle_ps(x, y, 0xDD);
  };
  const Floats all = fold(fold(a, b), fold(c, d));
  return __builtin_shufflevector(all, all, 0, 1, 2, 3) +
         __builtin_shufflevector(all, all, 4, 5, 6, 7);
}

#else

inline Floats fma(Floats a, Floats b, Floats c) {
  return a * b + c;
}
inline Words widen(Shorts value) {
  return __builtin_convertvector(value, Words);
}

#ifdef __aarch64__

inline Floats from_half(Shorts value) {
  return vcvt_f32_f16(bits_as<float16x4_t>(value));
}
inline Shorts to_half(Floats value) {
  return bits_as<Shorts>(vcvt_f16_f32(value));
}

#else

inline Floats from_half(Shorts value) {
  const Words bits = widen(value);
  const Words magnitude = (bits & 0x7FFFU) << 13U;
  const Words normal = magnitude + (112U << 23U);  // Moves the exponent's bias from 15 to 127.
  const auto subnormal = bits_as<Words>(bits_as<Floats>(normal + (1U << 23U)) - 0x1p-14F);
  const Words finite = magnitude < (1U << 23U) ? subnormal : normal;
  const Words any = magnitude >= (31U << 23U) ? magnitude | 0x7F800000U : finite;
  return bits_as<Floats>(any | ((bits & 0x8000U) << 16U));
}

inline Shorts to_half(Floats value) {
  const auto bits = bits_as<Words>(value);
  const Words magnitude = bits & 0x7FFFFFFFU;
  const Words normal = (magnitude - (112U << 23U) + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
  // Adding a half leaves the subnormal, rounded, in the low bits.
  const Words subnormal = bits_as<Words>(bits_as<Floats>(magnitude) + 0.5F) - (126U << 23U);
  Words half = magnitude < (113U << 23U) ? subnormal : normal;
  half = magnitude >= (143U << 23U) ? 0x7C00U : half;
  half = magnitude > 0x7F800000U ? 0x7E00U : half;
  return __builtin_convertvector(half | ((bits >> 16U) & 0x8000U), Shorts);
}

#endif

inline FourFloats sum_each(Floats a, Floats b, Floats c, Floats d) {
  const auto fold = [](Floats x, Floats y) {
    return __builtin_shufflevector(x, y, 0, 2, 4, 6) + __builtin_shufflevector(x, y, 1, 3, 5, 7);
  };
  return fold(fold(a, b), fold(c, d));
}

#endif

}  // namespace twinllm::kernels::cpu::TWINLLM_SIMD
