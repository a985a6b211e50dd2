// The batch-reduce GEMM that all passes share.
//
// A tile of c stays in registers for the whole sum. Each element's sum runs through the depth in
// order, whatever the shape of its tile, so how the work is cut up never changes a result.

#pragma once

#include "kernels/bundle.h"
#include "kernels/kernels.h"
#include "kernels/simd.h"
#include "kernels/storage.h"

namespace jaxrnn::JAXRNN_ISA {

// 6 rows x 2 vectors = 12 accumulators: enough to hide FMA latency on two ports, and it leaves four
// of 16 registers for operands. With 32 registers the tile is twice as wide.
inline constexpr int kTileRows = 6;
inline constexpr int kPanelVectors = kRegisters / 8;

// The terms in one round of the inner loop, which also prefetches one line.
inline constexpr int kUnroll = 4;

template <class T>
inline constexpr int kPanelWidth = kPanelVectors * Vec<T>::kLanes;

// A tile of few rows spans several panels, to keep at least eight sums in flight.
template <int kRows>
inline constexpr int kTileVectors = kRows == 1   ? 8
                                    : kRows <= 3 ? 2 * kPanelVectors
                                                 : kPanelVectors;

template <class T, int kRows, int kVectors>
JAXRNN_INLINE void multiply_tile(const Product<T>& product, Index row, Index column) {
  using V = Vec<T>;
  const Index panel_stride = product.b.stride;
  const T* b = product.b.data + column / kPanelWidth<T> * panel_stride;
  const auto load_b = [&](int j) JAXRNN_INLINE_LAMBDA {
    return V::load(b + j / kPanelVectors * panel_stride + j % kPanelVectors * V::kLanes);
  };

  V sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = V(0);

  const T* a[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) a[i] = product.a[row + i];

  const auto add_term = [&](Index k) JAXRNN_INLINE_LAMBDA {
  // The shorter side of the tile is held in registers while the longer one passes by.
#pragma GCC unroll 32
    for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = kRows < kVectors ? n % kRows : n / kVectors;
      const int j = kRows < kVectors ? n / kRows : n % kVectors;
      sums[i][j] = mul_add(V(a[i][k]), load_b(j), sums[i][j]);
    }
    b += kPanelWidth<T>;
  };
  const auto add_terms = [&](Index k) JAXRNN_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (int i = 0; i < kUnroll; ++i) add_term(k + i);
  };

  for (int s = 0; s < product.span_count; ++s) {
    const Index end = product.spans[s].end();
    Index k = product.spans[s].first;
    auto [line, lines] = product.prefetch->take(product.spans[s].count / kUnroll);
    for (const auto* last = line + lines; line != last; ++line, k += kUnroll) {
      __builtin_prefetch(reinterpret_cast<const void*>(*line), 0, 2);
      add_terms(k);
    }
    for (; k + kUnroll <= end; k += kUnroll) add_terms(k);
#pragma GCC unroll 1
    for (; k < end; ++k) add_term(k);
  }

  if (product.addend) {
    const T* addend = product.addend + row * product.addend_stride + column;
#pragma GCC unroll 32
    for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = n / kVectors, j = n % kVectors;
      sums[i][j] = sums[i][j] + V::load(addend + i * product.addend_stride + j * V::kLanes);
    }
  }
  T* c = product.c + row * product.c_stride + column;
#pragma GCC unroll 32
  for (int n = 0; n < kRows * kVectors; ++n) {
    const int i = n / kVectors, j = n % kVectors;
    sums[i][j].store(c + i * product.c_stride + j * V::kLanes);
  }
}

// All tiles of kRows rows from `column` on: as many of kVectors as fit, then one narrower.
template <class T, int kRows, int kVectors = kTileVectors<kRows>>
[[gnu::noinline]] void multiply_strip(const Product<T>& product, Index row, Index column) {
  constexpr Index kWidth = kVectors * Vec<T>::kLanes;
  for (; column + kWidth <= product.columns; column += kWidth) {
    multiply_tile<T, kRows, kVectors>(product, row, column);
  }
  if constexpr (kVectors > 1) {
    if (column < product.columns) multiply_strip<T, kRows, kVectors - 1>(product, row, column);
  }
}

// Calls body(first row, rows) for strips of at most kTileRows. The last rows are shared out evenly:
// 5 + 5 + 4 run at full speed, while 6 + 6 + 2 would not.
template <class Body>
JAXRNN_INLINE void for_each_strip(Index all_rows, Body body) {
  for (Index row = 0, rows = 0; row < all_rows; row += rows) {
    const Index left = all_rows - row;
    rows = left > 3 * kTileRows ? kTileRows : ceil_div(left, ceil_div(left, kTileRows));
    body(row, rows);
  }
}

template <class T>
void multiply(const Product<T>& product) {
  using Strip = void (*)(const Product<T>&, Index, Index);
  static constexpr Strip kStrips[kTileRows] = {
      multiply_strip<T, 1>, multiply_strip<T, 2>, multiply_strip<T, 3>,
      multiply_strip<T, 4>, multiply_strip<T, 5>, multiply_strip<T, 6>,
  };
  for_each_strip(product.rows, [&](Index row, Index rows) { kStrips[rows - 1](product, row, 0); });
}

// c[row] += a[row][first : first + kDepth] * those rows of b
template <class T, class Storage, int kDepth>
JAXRNN_INLINE void add_unpacked_rows(const T* a, Index first, const Matrix& b, Index columns,
                                     T* c) {
  using V = Vec<T>;
  V factors[kDepth];
#pragma GCC unroll 8
  for (int k = 0; k < kDepth; ++k) factors[k] = V(a[first + k]);
  const auto* top = Storage::row(b, first);
  const Index stride = b.stride;
  const auto add = [&]<int kVectors>(Index column, int count) JAXRNN_INLINE_LAMBDA {
    using B = Bundle<T, kVectors>;
    B sums = B::of([&](int j) JAXRNN_INLINE_LAMBDA { return V::load(c + column + j * V::kLanes); });
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) {
      const auto* row = top + k * stride + column;
      sums = B::of([&](int j) JAXRNN_INLINE_LAMBDA {
        return mul_add(factors[k], Storage::load(row + j * V::kLanes, count), sums.parts[j]);
      });
    }
    B::for_each([&](int j)
                    JAXRNN_INLINE_LAMBDA { sums.parts[j].store(c + column + j * V::kLanes); });
  };
  for_each_bundle<T, 4>(columns, add);
}

// Reads b once, in the order that it lies in memory, a few rows at a time.
template <class T>
void multiply_unpacked(const T* const* a, Index rows, Range span, Matrix b, Index columns, T* c,
                       Index c_stride) {
  with_storage<T>(b.data.dtype, [&]<class Storage>(Storage) {
    constexpr int kDepth = 8;
    Index k = 0;
    for (; k + kDepth <= span.count; k += kDepth) {
      for (Index i = 0; i < rows; ++i) {
        add_unpacked_rows<T, Storage, kDepth>(a[i] + span.first, k, b, columns, c + i * c_stride);
      }
    }
    for (; k < span.count; ++k) {
      for (Index i = 0; i < rows; ++i) {
        add_unpacked_rows<T, Storage, 1>(a[i] + span.first, k, b, columns, c + i * c_stride);
      }
    }
  });
}

template <class T>
double spin_fma(Index rounds) {
  using V = Vec<T>;
  constexpr int kSums = kTileRows * kPanelVectors;
  volatile T opaque = 0.5;
  const V factor(opaque);
  V sums[kSums];
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) sums[i] = V(i);
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) sums[i] = mul_add(sums[i], factor, factor);
  }
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) opaque = sums[i].v[0];
  return 2.0 * static_cast<double>(rounds) * kSums * V::kLanes;
}

}  // namespace jaxrnn::JAXRNN_ISA
