// Integer operations whose edge cases XLA defines and C++ does not.

#pragma once

#include "kernels/lanes.h"

namespace jaxrnn::JAXRNN_ISA::integers {

template <class T>
inline constexpr Int<T> kLaneBits = 8 * sizeof(T);

// A comparison's result as a boolean: 0 or 1.
template <class T, class Mask>
JAXRNN_INLINE Vec<T> flag(Mask mask) {
  return from_bits<T>(mask & 1);
}

// Division by zero gives -1, and the least integer over -1 gives itself.
template <class T>
JAXRNN_INLINE Vec<T> quotient(Vec<T> a, Vec<T> b) {
  const Ints<T> zero = ints(b) == 0, negates = ints(b) == -1;
  const Vec<T> plain = from_bits<T>(ints(a) / (zero | negates ? Ints<T>{} + 1 : ints(b)));
  return select(zero, from_bits<T>(zero), select(negates, from_bits<T>(-bits(a)), plain));
}

template <class T>
JAXRNN_INLINE Vec<T> remainder(Vec<T> a, Vec<T> b) {
  return from_bits<T>(bits(a) - bits(quotient(a, b)) * bits(b));
}

// Division by zero sets every bit.
template <class T>
JAXRNN_INLINE Vec<T> unsigned_quotient(Vec<T> a, Vec<T> b) {
  const Ints<T> zero = ints(b) == 0;
  return select(zero, from_bits<T>(zero),
                from_bits<T>(bits(a) / bits(from_bits<T>(ints(b) | zero))));
}

// Between a float32 and its bits as a signed integer, in lanes of either width.
template <class T>
JAXRNN_INLINE Vec<T> float32_bits(Vec<T> x) {
  if constexpr (sizeof(T) == 4) return x;
  const auto one = [](T a) { return Int<T>{__builtin_bit_cast(std::int32_t, float(a))}; };
  return each_lane([&](T a) { return __builtin_bit_cast(T, one(a)); }, x.v);
}

template <class T>
JAXRNN_INLINE Vec<T> from_float32_bits(Vec<T> x) {
  if constexpr (sizeof(T) == 4) return x;
  const auto low = [](T a) { return std::int32_t(__builtin_bit_cast(Int<T>, a)); };
  return each_lane([&](T a) -> T { return __builtin_bit_cast(float, low(a)); }, x.v);
}

// A shift by the lane's width or more moves every bit out.
template <class T, class Shift>
JAXRNN_INLINE Vec<T> shifted(Vec<T> by, Shift shift, Vec<T> emptied = Vec<T>(0)) {
  return select(bits(by) < kLaneBits<T>, from_bits<T>(shift(bits(by) & (kLaneBits<T> - 1))),
                emptied);
}

// Rounds towards zero and saturates. NaN gives zero.
template <class T>
JAXRNN_INLINE Vec<T> from_float(Vec<T> x) {
  constexpr T kLimit = sizeof(T) == 4 ? 0x1p31 : 0x1p63;
  const auto least = bits(Vec<T>(-0.0));
  const Vec<T> inside = select(abs(x).v < kLimit, x, Vec<T>(0));
  const Vec<T> plain = from_bits<T>(__builtin_convertvector(inside.v, Ints<T>));
  return select(x.v >= kLimit, from_bits<T>(~least),
                select(x.v <= -kLimit, from_bits<T>(least), plain));
}

}  // namespace jaxrnn::JAXRNN_ISA::integers
