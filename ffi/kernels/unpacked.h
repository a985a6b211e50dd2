// The loops of a product with weights as they are stored. engine/unpacked_weights.h drives them.

#pragma once

#include "kernels/bundle.h"
#include "kernels/storage.h"

namespace jaxrnn::JAXRNN_ISA {

// c = (c, or zero at first) + a[0 : kDepth] * that many rows of b
template <class T, class Storage, int kDepth, bool kFirst>
JAXRNN_INLINE void add_unpacked_rows(const T* a, const typename Storage::Element* b, Index stride,
                                     Index columns, T* c) {
  using V = Vec<T>;
  V factors[kDepth];
  unrolled<kDepth>([&](int k) JAXRNN_INLINE_LAMBDA { factors[k] = V(a[k]); });
  const auto add = [&]<int kVectors>(Index column, int count) JAXRNN_INLINE_LAMBDA {
    V sums[kVectors];
    unrolled<kVectors>([&](int j) JAXRNN_INLINE_LAMBDA {
      sums[j] = kFirst ? V(0) : V::load(c + column + j * V::kLanes);
    });
    unrolled<kDepth * kVectors>([&](int n) JAXRNN_INLINE_LAMBDA {
      const int k = n / kVectors, j = n % kVectors;
      const V weights = Storage::load(b + k * stride + column + j * V::kLanes, count);
      sums[j] = mul_add(factors[k], weights, sums[j]);
    });
    unrolled<kVectors>([&](int j)
                           JAXRNN_INLINE_LAMBDA { sums[j].store(c + column + j * V::kLanes); });
  };
  for_each_bundle<T, 2>(columns, add);
}

// Reads b once, in the order that it lies in memory, a few rows at a time.
template <class T>
void multiply_unpacked(const T* const* a, Index rows, Range span, Matrix b, Index columns, T* c,
                       Index c_stride) {
  with_storage<T>(b.data.dtype, [&]<class Storage>(Storage) {
    Index k = 0;
    const auto add = [&]<int kDepth, bool kFirst = false>() JAXRNN_INLINE_LAMBDA {
      for (Index i = 0; i < rows; ++i) {
        if (!a[i]) continue;
        add_unpacked_rows<T, Storage, kDepth, kFirst>(a[i] + span.first + k, Storage::row(b, k),
                                                      b.stride, columns, c + i * c_stride);
      }
      k += kDepth;
    };
    // More streams than this would compete for the ways of L1.
    constexpr int kDepth = 4;
    span.count < kDepth ? add.template operator()<1, true>()
                        : add.template operator()<kDepth, true>();
    while (k + kDepth <= span.count) add.template operator()<kDepth>();
    while (k < span.count) add.template operator()<1>();
  });
}

template <class T>
void add_rows(Data first, const T* more, Index rows, Index stride, Index columns, T* c) {
  using V = Vec<T>;
  with_storage<T>(first.dtype, [&]<class Storage>(Storage) JAXRNN_INLINE_LAMBDA {
    const auto* start = first.as<typename Storage::Element>();
    for_each_vector<T>(columns, [&](Index column, int count) JAXRNN_INLINE_LAMBDA {
      V sum = V::load(more + column, count);
      if (start) sum = sum + Storage::load(start + column, count);
      for (Index i = 1; i < rows; ++i) sum = V::load(more + i * stride + column, count) + sum;
      sum.store(c + column);
    });
  });
}

}  // namespace jaxrnn::JAXRNN_ISA
