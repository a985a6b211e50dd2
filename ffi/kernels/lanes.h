// A vector's lanes as integers, and the operations that are a matter of bits.

#pragma once

#include "kernels/simd.h"

namespace jaxrnn::JAXRNN_ISA {

template <class T>
using Int = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

// Also the type of a comparison's result, which has all bits set where it holds.
template <class T>
using Ints = typename NativeVector<Int<T>, Vec<T>::kLanes>::Type;

template <class T>
inline constexpr int kMantissaBits = sizeof(T) == 4 ? 23 : 52;

template <class T>
inline constexpr T kInfinity = static_cast<T>(__builtin_inf());

template <class T>
JAXRNN_INLINE Ints<T> ints(Vec<T> x) {
  return reinterpret_cast<Ints<T>>(x.v);
}

// Unsigned, so that arithmetic wraps around.
template <class T>
JAXRNN_INLINE auto bits(Vec<T> x) {
  return reinterpret_cast<typename Vec<T>::Bits>(x.v);
}

template <class T, class Lanes>
JAXRNN_INLINE Vec<T> from_bits(Lanes lanes) {
  return reinterpret_cast<typename Vec<T>::Native>(lanes);
}

template <class T>
JAXRNN_INLINE Ints<T> lane_numbers() {
  Ints<T> numbers = {};
  for (int i = 0; i < Vec<T>::kLanes; ++i) numbers[i] = i;
  return numbers;
}

template <class T, class Mask>
JAXRNN_INLINE Vec<T> select(Mask mask, Vec<T> then, Vec<T> otherwise) {
  return mask ? then.v : otherwise.v;
}

template <class Mask>
JAXRNN_INLINE bool any(Mask mask) {
  auto all = mask[0];
  for (std::size_t i = 1; i < sizeof mask / sizeof all; ++i) all |= mask[i];
  return all != 0;
}

template <class T>
JAXRNN_INLINE Vec<T> abs(Vec<T> x) {
  return from_bits<T>(bits(x) & ~bits(Vec<T>(-0.0)));
}

template <class T>
JAXRNN_INLINE Vec<T> copy_sign(Vec<T> magnitude, Vec<T> sign) {
  return from_bits<T>(bits(abs(magnitude)) | (bits(sign) & bits(Vec<T>(-0.0))));
}

// As in IEEE 754-2019: NaN wins, and -0 is less than +0. Each choice falls to its second operand
// for NaN and for a tie, so their bits together hold a NaN, or the zero that has a sign.
template <class T>
JAXRNN_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  return from_bits<T>(bits(select(a.v < b.v, a, b)) | bits(select(b.v < a.v, b, a)));
}

template <class T>
JAXRNN_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return -minimum<T>(-a.v, -b.v).v;
}

// For what has no vector form: function(x[i], more[i]...) in each lane.
template <class Function, class Lanes, class... More>
JAXRNN_INLINE Lanes each_lane(Function function, Lanes x, More... more) {
  for (std::size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = function(x[i], more[i]...);
  return x;
}

}  // namespace jaxrnn::JAXRNN_ISA
