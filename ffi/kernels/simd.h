// One vector register of floats or doubles, on the compilers' vector extensions.
//
// The build defines JAXRNN_ISA, the namespace of this unit, and JAXRNN_VECTOR_BYTES. Everything has
// a portable form; intrinsics stand in only where compilers do not find the instruction themselves.

#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/types.h"

#if defined(__x86_64__)
// GCC 12 warns about the operands that its own AVX-512 intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// JAXRNN_X86_NAME(add_ps) is _mm256_add_ps, or its like for the width of this unit.
#if defined(__AVX512F__) && JAXRNN_VECTOR_BYTES == 64
#define JAXRNN_X86_NAME(name) _mm512_##name
#elif defined(__AVX2__) && JAXRNN_VECTOR_BYTES == 32
#define JAXRNN_X86_NAME(name) _mm256_##name
#elif defined(__SSE2__) && JAXRNN_VECTOR_BYTES == 16
#define JAXRNN_X86_NAME(name) _mm_##name
#endif

#if defined(JAXRNN_X86_NAME) && JAXRNN_VECTOR_BYTES > 16
#define JAXRNN_AVX
#elif defined(__aarch64__) && JAXRNN_VECTOR_BYTES == 16
#define JAXRNN_NEON
#endif

// For lambdas in inner loops.
#define JAXRNN_INLINE_LAMBDA __attribute__((always_inline))

namespace jaxrnn::JAXRNN_ISA {

#if defined(JAXRNN_NEON) || JAXRNN_VECTOR_BYTES == 64
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

// Hides where a value came from, so that the compiler keeps it in a register as it is, rather than
// derive several others from it.
template <class Value>
JAXRNN_INLINE Value opaque(Value value) {
  asm("" : "+r"(value));
  return value;
}

// Calls body(0), ..., body(kCount - 1) with no loop, so that arrays indexed by it stay in
// registers.
template <int kCount, class Body>
JAXRNN_INLINE void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) body(i);
}

template <class Element>
JAXRNN_INLINE const Element* bytes_on(const Element* from, Index bytes) {
  return reinterpret_cast<const Element*>(reinterpret_cast<const char*>(from) + bytes);
}

template <class Element, int kCount>
struct NativeVector {
  typedef Element Type __attribute__((vector_size(kCount * sizeof(Element))));
  typedef Element Unaligned
      __attribute__((vector_size(kCount * sizeof(Element)), aligned(sizeof(Element))));
};

template <class T>
struct Vec {
  using Scalar = T;
  static constexpr int kLanes = JAXRNN_VECTOR_BYTES / sizeof(T);
  static constexpr bool kIsFloat = sizeof(T) == 4;
#if defined(JAXRNN_AVX) || defined(JAXRNN_NEON)
  static constexpr bool kFused = true;
#else
  static constexpr bool kFused = false;
#endif

  using Native = typename NativeVector<T, kLanes>::Type;
  using Unaligned = typename NativeVector<T, kLanes>::Unaligned;
  using Bit = std::conditional_t<kIsFloat, std::uint32_t, std::uint64_t>;
  using Bits = typename NativeVector<Bit, kLanes>::Type;

  Native v;

  Vec() = default;
  JAXRNN_INLINE Vec(Native lanes) : v(lanes) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  JAXRNN_INLINE explicit Vec(Number value) : v(static_cast<T>(value) - Native{}) {}

  JAXRNN_INLINE static Vec load(const T* from) {
    return {*reinterpret_cast<const Unaligned*>(from)};
  }
  JAXRNN_INLINE void store(T* to) const { *reinterpret_cast<Unaligned*>(to) = v; }

  // These two touch only the first `count` elements. The other lanes load as zero.
  JAXRNN_INLINE static Vec load(const T* from, int count) {
    if (count == kLanes) return load(from);
#if defined(JAXRNN_AVX) && JAXRNN_VECTOR_BYTES == 64
    if constexpr (kIsFloat) return {_mm512_maskz_loadu_ps((1u << count) - 1, from)};
    if constexpr (!kIsFloat) return {_mm512_maskz_loadu_pd((1u << count) - 1, from)};
#elif defined(JAXRNN_AVX)
    if constexpr (kIsFloat) return {_mm256_maskload_ps(from, first_lanes(count))};
    if constexpr (!kIsFloat) return {_mm256_maskload_pd(from, first_lanes(count))};
#else
    Native lanes = {};
    for (int i = 0; i < kLanes; ++i) {
      if (i < count) lanes[i] = from[i];
    }
    return lanes;
#endif
  }

  JAXRNN_INLINE void store(T* to, int count) const {
    if (count == kLanes) return store(to);
#if defined(JAXRNN_AVX) && JAXRNN_VECTOR_BYTES == 64
    if constexpr (kIsFloat) _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
    if constexpr (!kIsFloat) _mm512_mask_storeu_pd(to, (1u << count) - 1, v);
#else
    // AVX2's masked store is microcoded on AMD's cores, and slower than this.
    for (int i = 0; i < kLanes - 1; ++i) {
      if (i < count) to[i] = v[i];
    }
#endif
  }

  JAXRNN_INLINE friend Vec operator+(Vec a, Vec b) { return a.v + b.v; }
  JAXRNN_INLINE friend Vec operator-(Vec a, Vec b) { return a.v - b.v; }
  JAXRNN_INLINE friend Vec operator*(Vec a, Vec b) { return a.v * b.v; }
  JAXRNN_INLINE friend Vec operator/(Vec a, Vec b) { return a.v / b.v; }

  // a * b + c. The build forbids the compiler to fuse on its own, so that an element's value never
  // depends on which copy of a loop computed it.
  JAXRNN_INLINE friend Vec mul_add(Vec a, Vec b, Vec c) {
#if defined(JAXRNN_AVX)
    if constexpr (kIsFloat) return {JAXRNN_X86_NAME(fmadd_ps)(a.v, b.v, c.v)};
    if constexpr (!kIsFloat) return {JAXRNN_X86_NAME(fmadd_pd)(a.v, b.v, c.v)};
#elif defined(JAXRNN_NEON)
    if constexpr (kIsFloat) return {vfmaq_f32(c.v, a.v, b.v)};
    if constexpr (!kIsFloat) return {vfmaq_f64(c.v, a.v, b.v)};
#else
    return a * b + c;
#endif
  }

  // The same for a running sum. Left to choose among the forms of the instruction, compilers move
  // the sums from register to register, and spill some when all registers are in use.
  JAXRNN_INLINE void add_product(Vec a, Vec b) {
#if defined(JAXRNN_AVX)
    if constexpr (kIsFloat) asm volatile("vfmadd231ps %2, %1, %0" : "+v"(v) : "v"(a.v), "v"(b.v));
    if constexpr (!kIsFloat) asm volatile("vfmadd231pd %2, %1, %0" : "+v"(v) : "v"(a.v), "v"(b.v));
#else
    *this = mul_add(a, b, *this);
#endif
  }

  // For the end of an unrolled loop, where GCC would otherwise rotate the last sums' registers.
  JAXRNN_INLINE void keep_in_place() {
#if defined(JAXRNN_AVX)
    asm volatile("" : "+v"(v));
#endif
  }

  // NaN passes through: x86's min and max return their second operand for it.
  JAXRNN_INLINE friend Vec clamp(Vec x, Vec low, Vec high) {
#if defined(JAXRNN_X86_NAME)
    if constexpr (kIsFloat) {
      return {JAXRNN_X86_NAME(min_ps)(high.v, JAXRNN_X86_NAME(max_ps)(low.v, x.v))};
    } else {
      return {JAXRNN_X86_NAME(min_pd)(high.v, JAXRNN_X86_NAME(max_pd)(low.v, x.v))};
    }
#else
    return x.v < low.v ? low.v : (x.v > high.v ? high.v : x.v);
#endif
  }

  JAXRNN_INLINE friend Vec if_positive(Vec x, Vec then, Vec otherwise) {
    return x.v <= Native{} ? otherwise.v : then.v;
  }

  JAXRNN_INLINE friend Vec shift_into_exponent(Vec x) {
    return reinterpret_cast<Native>(reinterpret_cast<Bits>(x.v) << (kIsFloat ? 23 : 52));
  }

  // Combines all lanes, by halves.
  template <int kBlock = kLanes / 2, class Combine>
  JAXRNN_INLINE T fold(Combine combine) const {
    const Vec upper =
        interleave<kBlock, kBlock>(*this, *this, std::make_integer_sequence<int, kLanes>());
    const Vec both = combine(*this, upper);
    if constexpr (kBlock > 1) return both.template fold<kBlock / 2>(combine);
    return both.v[0];
  }

  // Transposes a square of kLanes vectors, by swapping ever smaller off-diagonal blocks.
  template <int kBlock = kLanes / 2>
  JAXRNN_INLINE static void transpose(Vec (&rows)[kLanes]) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i & kBlock) continue;
      const Vec upper = rows[i], lower = rows[i | kBlock];
      rows[i] = interleave<kBlock, 0>(upper, lower, std::make_integer_sequence<int, kLanes>());
      rows[i | kBlock] =
          interleave<kBlock, kBlock>(upper, lower, std::make_integer_sequence<int, kLanes>());
    }
    if constexpr (kBlock > 1) transpose<kBlock / 2>(rows);
  }

 private:
  // Alternates between the blocks of a and of b, taking every other one from lane kStart on.
  template <int kBlock, int kStart, int... kLane>
  JAXRNN_INLINE static Vec interleave(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(
        a.v, b.v, (kStart + (kLane & kBlock ? kLanes + kLane - kBlock : kLane))...);
#else
    return __builtin_shuffle(
        a.v, b.v, Bits{Bit(kStart + (kLane & kBlock ? kLanes + kLane - kBlock : kLane))...});
#endif
  }

#if defined(JAXRNN_AVX) && JAXRNN_VECTOR_BYTES == 32
  JAXRNN_INLINE static __m256i first_lanes(int count) {
    const __m256i words = _mm256_set1_epi32(count * static_cast<int>(sizeof(T) / 4));
    return _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
#endif
};

}  // namespace jaxrnn::JAXRNN_ISA
