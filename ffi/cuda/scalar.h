// One thread's number: the value type that kernels/exponential.h asks for, and its loads and
// stores.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <type_traits>

#include "cuda/device.h"

namespace jaxrnn::cuda {

template <class T>
struct Number {
  using Scalar = T;
  static constexpr bool kFused = true;

  T v;

  template <class Other>
  JAXRNN_INLINE explicit Number(Other value) : v(static_cast<T>(value)) {}

  JAXRNN_INLINE friend Number operator+(Number a, Number b) { return Number(a.v + b.v); }
  JAXRNN_INLINE friend Number operator-(Number a, Number b) { return Number(a.v - b.v); }
  JAXRNN_INLINE friend Number operator*(Number a, Number b) { return Number(a.v * b.v); }
  JAXRNN_INLINE friend Number operator/(Number a, Number b) { return Number(a.v / b.v); }

  JAXRNN_INLINE friend Number mul_add(Number a, Number b, Number c) {
    return Number(std::fma(a.v, b.v, c.v));
  }
  JAXRNN_INLINE friend Number clamp(Number x, Number low, Number high) {
    return x.v < low.v ? low : (x.v > high.v ? high : x);
  }
  JAXRNN_INLINE friend Number if_positive(Number x, Number then, Number otherwise) {
    return x.v <= 0 ? otherwise : then;
  }
  JAXRNN_INLINE friend Number shift_into_exponent(Number x) {
    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits;
    memcpy(&bits, &x.v, sizeof(T));
    bits <<= sizeof(T) == 4 ? 23 : 52;
    memcpy(&x.v, &bits, sizeof(T));
    return x;
  }
};

// An element in any storage type, as T. An absent array is zero.
template <class T>
JAXRNN_INLINE T load(const View& view, Point p) {
  if (!view) return 0;
  if constexpr (std::is_same_v<T, float>) {
    if (view.data.dtype == DType::kBF16) return __bfloat162float(view.at<__nv_bfloat16>(p));
    if (view.data.dtype == DType::kF16) return __half2float(view.at<__half>(p));
  }
  return view.at<T>(p);
}

// Rounds to nearest even. An absent array is not wanted.
template <class T>
JAXRNN_INLINE void store(const View& view, Point p, T value) {
  if (!view) return;
  constexpr bool kNarrows = std::is_same_v<T, float>;
  if (kNarrows && view.data.dtype == DType::kBF16) {
    view.at<__nv_bfloat16>(p) = __float2bfloat16_rn(value);
  } else if (kNarrows && view.data.dtype == DType::kF16) {
    view.at<__half>(p) = __float2half_rn(value);
  } else {
    view.at<T>(p) = value;
  }
}

}  // namespace jaxrnn::cuda
