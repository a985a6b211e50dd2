// Loading and storing vectors in a storage type: T itself, or for float also bfloat16 and float16.
// Stores round to nearest even.

#pragma once

#include "base/types.h"
#include "kernels/simd.h"

namespace jaxrnn::JAXRNN_ISA {

namespace half {

using Floats = Vec<float>::Native;
using Words = Vec<float>::Bits;
using Halves = NativeVector<std::uint16_t, Vec<float>::kLanes>::Type;
using UnalignedHalves = NativeVector<std::uint16_t, Vec<float>::kLanes>::Unaligned;

JAXRNN_INLINE Words bits(Floats x) { return reinterpret_cast<Words>(x); }
JAXRNN_INLINE Floats floats(Words x) { return reinterpret_cast<Floats>(x); }

JAXRNN_INLINE Words widen(Halves x) {
#ifdef JAXRNN_AVX
#if JAXRNN_VECTOR_BYTES == 64
  return reinterpret_cast<Words>(_mm512_cvtepu16_epi32(reinterpret_cast<__m256i>(x)));
#else
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(x)));
#endif
#else
  return __builtin_convertvector(x, Words);
#endif
}

JAXRNN_INLINE Floats from_bfloat16(Halves x) { return floats(widen(x) << 16); }

JAXRNN_INLINE Halves to_bfloat16(Floats x) {
  const Words rounded = (bits(x) + 0x7fff + ((bits(x) >> 16) & 1)) >> 16;
  return __builtin_convertvector(x == x ? rounded : Words{} + 0x7fc0, Halves);
}

JAXRNN_INLINE Floats from_float16(Halves x) {
#if defined(JAXRNN_AVX) && JAXRNN_VECTOR_BYTES == 64
  return _mm512_cvtph_ps(reinterpret_cast<__m256i>(x));
#elif defined(JAXRNN_AVX)
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(x));
#elif defined(JAXRNN_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(x));
#else
  const Words sign = (widen(x) & 0x8000) << 16, magnitude = widen(x) & 0x7fff;
  const Words normal = (magnitude << 13) + ((127 - 15) << 23);
  // A subnormal counts in steps of 2^-24, as do the low bits of 0.5.
  const Words subnormal = bits(floats(magnitude | 0x3f000000) - 0.5f);
  const Words finite = magnitude < 0x0400 ? subnormal : normal;
  return floats(sign | (magnitude < 0x7c00 ? finite : normal | 0x7f800000));
#endif
}

JAXRNN_INLINE Halves to_float16(Floats x) {
#if defined(JAXRNN_AVX)
  return reinterpret_cast<Halves>(JAXRNN_X86_NAME(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(JAXRNN_NEON)
  return vreinterpret_u16_f16(vcvt_f16_f32(x));
#else
  const Words sign = (bits(x) >> 16) & 0x8000, magnitude = bits(x) & 0x7fffffff;
  const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const Words subnormal = bits(floats(magnitude) + 0.5f) & 0x07ff;
  const Words finite = floats(magnitude) < 0x1p-14f ? subnormal : normal;
  const Words beyond = x == x ? Words{} + 0x7c00 : Words{} + 0x7e00;
  return __builtin_convertvector(sign | (floats(magnitude) < 0x1p16f ? finite : beyond), Halves);
#endif
}

}  // namespace half

// Elements of the storage type kType, read and written as vectors of T.
template <class T, DType kType>
struct Stored {
  using V = Vec<T>;
  static constexpr bool kIsHalf = kType == DType::kBF16 || kType == DType::kF16;
  using Element = std::conditional_t<kIsHalf, std::uint16_t, T>;

  JAXRNN_INLINE static V load(const Element* from, int count = V::kLanes) {
    if constexpr (kIsHalf) {
      half::Halves halves = {};
      if (count == V::kLanes) {
        halves = *reinterpret_cast<const half::UnalignedHalves*>(from);
      } else {
        for (int i = 0; i < count; ++i) halves[i] = from[i];
      }
      return kType == DType::kBF16 ? half::from_bfloat16(halves) : half::from_float16(halves);
    } else {
      return V::load(from, count);
    }
  }

  JAXRNN_INLINE static void store(V value, Element* to, int count = V::kLanes) {
    if constexpr (kIsHalf) {
      const half::Halves halves =
          kType == DType::kBF16 ? half::to_bfloat16(value.v) : half::to_float16(value.v);
      if (count == V::kLanes) {
        *reinterpret_cast<half::UnalignedHalves*>(to) = halves;
      } else {
        for (int i = 0; i < count; ++i) to[i] = halves[i];
      }
    } else {
      value.store(to, count);
    }
  }

  JAXRNN_INLINE static Element* row(const Matrix& matrix, Index i) {
    return matrix.data.as<Element>() + (matrix.picks ? matrix.picks[i] : i) * matrix.stride;
  }
};

// Calls `body` with the Stored<T, ...> that a run-time `dtype` stands for.
template <class T, class Body>
JAXRNN_INLINE auto with_storage(DType dtype, Body body) {
  if constexpr (Vec<T>::kIsFloat) {
    if (dtype == DType::kBF16) [[unlikely]]
      return body(Stored<T, DType::kBF16>());
    if (dtype == DType::kF16) [[unlikely]]
      return body(Stored<T, DType::kF16>());
  }
  return body(Stored<T, kDTypeOf<T>>());
}

// Calls body(column, count) for each vector of a row, so that whole ones have a constant count.
template <class T, class Body>
JAXRNN_INLINE void for_each_vector(Index columns, Body body) {
  constexpr int kLanes = Vec<T>::kLanes;
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes) body(column, kLanes);
  if (column < columns) body(column, static_cast<int>(columns - column) & (kLanes - 1));
}

}  // namespace jaxrnn::JAXRNN_ISA
