// Sigmoid and tanh, for any value type V: a vector or a CUDA scalar.
//
// Both rest on one identity. With x = n ln 2 + r and E = r coth(r / 2),
//
//   exp(x) = 2^n (E + r) / (E - r).
//
// E is even, so a very short series in r^2 gives it, and the division merges with the one that
// sigmoid and tanh need anyway. Each costs about a dozen operations and one division.
//
// V offers arithmetic, mul_add(a, b, c), clamp(v, low, high), which passes NaN on,
// if_positive(v, a, b), which takes `a` for NaN, and shift_into_exponent(v). V::Scalar is its
// element type, and V::kFused says whether mul_add rounds only once.

#pragma once

#include "base/types.h"

namespace jaxrnn {

template <class V>
inline constexpr bool kIsDouble = sizeof(typename V::Scalar) == 8;

// exp(x) = scale * (even + odd) / (even - odd)
template <class V>
struct ExpParts {
  V scale, even, odd;
};

// The scale is exactly zero for the lowest n, -127 or -1023. x must not go below that.
template <class V, bool kSplit = !V::kFused>
JAXRNN_INLINE ExpParts<V> exp_parts(V x) {
  // Adding 1.5 * 2^(mantissa bits) rounds to a whole number and leaves it in the low bits. With the
  // exponent's bias added too, a shift turns those bits into 2^n.
  const V rounder(kIsDouble<V> ? 0x1.8p52 + 1023 : 0x1.8p23 + 127);
  const V shifted = mul_add(x, V(1.4426950408889634074), rounder);
  const V n = shifted - rounder;

  // Split, ln 2 has more digits, and its larger product is exact without a fused multiply-add.
  const V r = kSplit ? (x - n * V(0.693359375)) + n * V(2.1219444005469058277e-4)
                     : mul_add(n, V(-0.69314718055994530942), x);

  // The Taylor series of E, whose terms shrink by r^2 / (2 pi)^2 < 0.0031.
  const V r2 = r * r;
  V even(-1.0 / 360);
  if constexpr (kIsDouble<V>) {
    V tail = mul_add(r2, V(-691.0 / 653837184000), V(1.0 / 23950080));
    tail = mul_add(r2, tail, V(-1.0 / 604800));
    tail = mul_add(r2, tail, V(1.0 / 15120));
    even = mul_add(r2, tail, even);
  }
  even = mul_add(r2, mul_add(r2, even, V(1.0 / 6)), V(2));
  return {shift_into_exponent(shifted), even, r};
}

// exp(x) / (exp(x) + 1). At the clamps it is exactly 0 and exactly 1.
template <class V>
JAXRNN_INLINE V sigmoid(V x) {
  const auto [scale, even, odd] = exp_parts(clamp(x, V(kIsDouble<V> ? -709 : -88), V(40)));
  const V numerator = scale * (even + odd);
  return numerator / (numerator + (even - odd));
}

// (exp(2x) - 1) / (exp(2x) + 1). Near zero the scale is 1 and this is odd / even, so nothing
// cancels and small values keep their relative accuracy.
template <class V>
JAXRNN_INLINE V tanh(V x) {
  const auto [scale, even, odd] = exp_parts(clamp(x + x, V(-40), V(40)));
  const V below = scale - V(1), above = scale + V(1);
  return mul_add(below, even, above * odd) / mul_add(above, even, below * odd);
}

}  // namespace jaxrnn
