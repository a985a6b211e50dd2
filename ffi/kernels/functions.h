// Vector forms of the functions that steps use most. The others go to the C library, lane by lane.
//
// tests/scan/test_functions.py measures each one's error, and docs/scan.md gives the bounds.

#pragma once

#include <math.h>

#include "kernels/exponential.h"
#include "kernels/lanes.h"

namespace jaxrnn::JAXRNN_ISA::functions {

template <float (*kFloat)(float), double (*kDouble)(double), class T>
JAXRNN_INLINE Vec<T> library(Vec<T> x) {
  return each_lane([](T a) -> T { return sizeof(T) == 4 ? kFloat(a) : kDouble(a); }, x.v);
}

template <float (*kFloat)(float, float), double (*kDouble)(double, double), class T>
JAXRNN_INLINE Vec<T> library(Vec<T> x, Vec<T> y) {
  const auto one = [](T a, T b) -> T { return sizeof(T) == 4 ? kFloat(a, b) : kDouble(a, b); };
  return each_lane(one, x.v, y.v);
}

// first + rest[0] x + rest[1] x^2 + ...
template <class T, class... Rest>
JAXRNN_INLINE Vec<T> polynomial(Vec<T> x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Vec<T>(first);
  } else {
    return mul_add(polynomial(x, rest...), x, Vec<T>(first));
  }
}

template <class T>
JAXRNN_INLINE Vec<T> sqrt(Vec<T> x) {
#ifdef JAXRNN_X86_NAME
  if constexpr (sizeof(T) == 4) return {JAXRNN_X86_NAME(sqrt_ps)(x.v)};
  if constexpr (sizeof(T) == 8) return {JAXRNN_X86_NAME(sqrt_pd)(x.v)};
#else
  return library<::sqrtf, ::sqrt>(x);
#endif
}

// Ties go to the even neighbour. From 2^(mantissa bits) on, every number is whole.
template <class T>
JAXRNN_INLINE Vec<T> round_even(Vec<T> x) {
  const Vec<T> big(Int<T>{1} << kMantissaBits<T>);
  return select(abs(x).v < big.v, copy_sign(abs(x) + big - big, x), x);
}

template <class T>
JAXRNN_INLINE Vec<T> floor(Vec<T> x) {
  const Vec<T> nearest = round_even(x);
  return select(nearest.v > x.v, nearest - Vec<T>(1), nearest);
}

template <class T>
JAXRNN_INLINE Vec<T> round_away(Vec<T> x) {
  const Vec<T> below = floor(abs(x));
  return copy_sign(select((abs(x) - below).v >= T(0.5), below + Vec<T>(1), below), x);
}

template <class T>
JAXRNN_INLINE Vec<T> exp(Vec<T> x) {
  using V = Vec<T>;
  const auto [scale, even, odd] =
      exp_parts<V, true>(clamp(x, V(sizeof(T) == 8 ? -709 : -88), V(sizeof(T) == 8 ? 710 : 89)));
  // Just under the largest result the scale alone overflows, so its exponent is lowered by one.
  const auto lowered = bits(V(2)) - bits(V(1));
  const auto positive = x.v > 0;
  const V ratio = (even + odd) / (even - odd);
  return select(positive, from_bits<T>(bits(scale) - lowered), scale) *
         select(positive, ratio + ratio, ratio);
}

template <class T>
JAXRNN_INLINE Vec<T> expm1(Vec<T> x) {
  using V = Vec<T>;
  const auto [scale, even, odd] = exp_parts<V, true>(clamp(x, V(-40), V(40)));
  const V result = copy_sign(mul_add(scale - V(1), even, (scale + V(1)) * odd) / (even - odd), x);
  return any(x.v > 40) ? select(x.v > 40, exp(x), result) : result;
}

// With x = 2^n m and m near 1, log(m) = 2 atanh(s) for s = (m - 1) / (m + 1), and s^2 < 0.03.
template <class T>
JAXRNN_INLINE Vec<T> log(Vec<T> x) {
  using V = Vec<T>;
  const auto biased = (bits(x) + bits(V(1)) - bits(V(0.70710678118654752))) >> kMantissaBits<T>;
  const V m = from_bits<T>(bits(x) - (biased << kMantissaBits<T>)+bits(V(1)));
  // In the low bits of a large power of two, an integer becomes a float with no conversion.
  const V big(Int<T>{1} << kMantissaBits<T>);
  const V n = from_bits<T>(biased | bits(big)) - (big + V(sizeof(T) == 8 ? 1023 : 127));

  const V s = (m - V(1)) / (m + V(1)), s2 = s * s;
  V series = polynomial(s2, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
  if constexpr (sizeof(T) == 8) {
    series = polynomial(s2, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17,
                        2. / 19, 2. / 21);
  }
  const V result = mul_add(n, V(0.69314718055994530942), s * series);
  const V not_positive = select(x.v == 0, V(-kInfinity<T>), V(__builtin_nan("")));
  return select(x.v > 0, select(x.v == kInfinity<T>, x, result), not_positive);
}

// The second term gives back what rounding 1 + x has lost.
template <class T>
JAXRNN_INLINE Vec<T> log1p(Vec<T> x) {
  using V = Vec<T>;
  const V sum = x + V(1);
  const V lost = select((sum.v > 0) & (sum.v < kInfinity<T>), (x - (sum - V(1))) / sum, V(0));
  return copy_sign(log(sum) + lost, x);
}

// sin(x), or cos(x) if kCosine: x less a multiple of pi goes into the sine's Taylor series.
template <bool kCosine, class T>
JAXRNN_INLINE Vec<T> sine(Vec<T> x) {
  using V = Vec<T>;
  const auto exact = [&] {
    return kCosine ? library<::cosf, ::cos>(x) : library<::sinf, ::sin>(x);
  };
  if constexpr (sizeof(T) == 8) return exact();
  const V half(kCosine ? 0.5 : 0), rounder(0x1.8p23);
  const V shifted = mul_add(abs(x), V(0.31830988618379067), half) + rounder;
  const V n = shifted - rounder - half;
  // The first three parts of pi have so few bits that their products with n are exact.
  const V r = abs(x) - n * V(0x1.92p1) - n * V(0x1.fbp-11) - n * V(0x1.51p-21) -
              n * V(1.2154201256553420e-10);
  const V series = r * polynomial(r * r, 1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880,
                                  -1. / 39916800, 1. / 6227020800);
  const auto sign = (bits(shifted) << 31) ^ (kCosine ? bits(V(0)) : bits(x) ^ bits(abs(x)));
  const V result = from_bits<T>(bits(series) ^ sign);
  const auto large = abs(x).v > 8192;
  return any(large) ? select(large, exact(), result) : result;
}

// erfc(|x|) = exp(-x^2) t P(t) for t = 2 / (2 + |x|). P interpolates at Chebyshev points.
JAXRNN_INLINE Vec<float> upper_tail(Vec<float> x) {
  using V = Vec<float>;
  const V a = clamp(abs(x), V(0), V(10)), t = V(2) / (V(2) + a);
  const V p = polynomial(t, 0.2820826737, 0.282445042, 0.2425728929, 0.2048536553, -0.03184175786,
                         0.285697711, -0.4938636494, 0.2877683099, -0.05971491904);
  return exp(V(0) - a * a) * t * p;
}

template <class T>
JAXRNN_INLINE Vec<T> erfc(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    return library<::erfcf, ::erfc>(x);
  } else {
    const Vec<T> tail = upper_tail(x);
    return select(x.v < 0, Vec<T>(2) - tail, tail);
  }
}

template <class T>
JAXRNN_INLINE Vec<T> erf(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    return library<::erff, ::erf>(x);
  } else {
    const Vec<T> near_zero =
        x * polynomial(x * x, 1.128379166, -0.3761262667, 0.1128359472, -0.02685421201,
                       0.005189087425, -0.0008016864302, 7.875875112e-05);
    return select(abs(x).v < 1, near_zero, copy_sign(Vec<T>(1) - upper_tail(x), x));
  }
}

}  // namespace jaxrnn::JAXRNN_ISA::functions
