// The loops that apply a function of vectors to an instruction's operands.

#pragma once

#include "kernels/bundle.h"
#include "kernels/lanes.h"
#include "kernels/operation.h"

namespace jaxrnn::JAXRNN_ISA {

// A function that takes bundles gets them, so that its long chains overlap. A short one runs on
// several vectors in turn, and a long one on single vectors, to keep the code small.
template <class T, class Function, int kVectors, int... kSource>
JAXRNN_INLINE void map_vectors(T*& to, const T** from, const Index* steps) {
  using V = Vec<T>;
  using Several = Bundle<T, kVectors>;
  const auto load = [&](int source) JAXRNN_INLINE_LAMBDA {
    return Several::of(
        [&](int i) JAXRNN_INLINE_LAMBDA { return V::load(from[source] + i * steps[source]); });
  };
  const Several sources[] = {load(kSource)...};
  Several result;
  if constexpr (std::is_invocable_v<Function, decltype(load(kSource))...>) {
    result = Function()(sources[kSource]...);
  } else {
    result = Several::of(
        [&](int i) JAXRNN_INLINE_LAMBDA { return Function()(sources[kSource].parts[i]...); });
  }
  unrolled<kVectors>([&](int i)
                         JAXRNN_INLINE_LAMBDA { result.parts[i].store(to + i * V::kLanes); });
  to += kVectors * V::kLanes;
  ((from[kSource] += kVectors * steps[kSource]), ...);
}

template <class T, class Function, int kVectors, int... kSource>
[[gnu::flatten]] void map_rows(const Operands& operands, const Rows<T>& rows) {
  constexpr Index kLanes = Vec<T>::kLanes;
  const Index vectors = ceil_div(operands.width, kLanes), count = rows.count;
  const Index steps[] = {operands.sources[kSource].step * kLanes...};
  const Index strides[] = {rows.stride[operands.sources[kSource].space]...};
  const Index target_stride = rows.stride[operands.target.space];
  for (Index run = 0; run < operands.count; ++run) {
    T* target = rows.at(operands.target, run);
    const T* sources[] = {rows.at(operands.sources[kSource], run)...};
    for (Index row = 0; row < count; ++row) {
      T* to = target + row * target_stride;
      const T* from[] = {sources[kSource] + row * strides[kSource]...};
      Index left = vectors;
      for (; left >= kVectors; left -= kVectors) {
        map_vectors<T, Function, kVectors, kSource...>(to, from, steps);
      }
      if constexpr (kVectors > 1) {
#pragma GCC unroll 1
        for (; left > 0; --left) map_vectors<T, Function, 1, kSource...>(to, from, steps);
      }
    }
  }
}

// `Identity` gives the value that changes nothing.
template <class T, class Combine, class Identity>
[[gnu::flatten]] void reduce_rows(const Operands& operands, const Rows<T>& rows) {
  using V = Vec<T>;
  constexpr Index kLanes = V::kLanes;
  const Index width = operands.width, whole = width / kLanes * kLanes;
  const V identity(Identity{}());
  const Ints<T> in_tail = lane_numbers<T>() < static_cast<Int<T>>(width - whole);
  for (Index run = 0; run < operands.count; ++run) {
    for (Index row = 0; row < rows.count; ++row) {
      const T* from =
          rows.at(operands.sources[0], run) + row * rows.stride[operands.sources[0].space];
      V even = identity, odd = identity;
      Index i = 0;
      for (; i + 2 * kLanes <= whole; i += 2 * kLanes) {
        even = Combine()(even, V::load(from + i));
        odd = Combine()(odd, V::load(from + i + kLanes));
      }
      if (i < whole) even = Combine()(even, V::load(from + i));
      if (whole < width) odd = Combine()(odd, select(in_tail, V::load(from + whole), identity));
      // A whole vector, so that the next instruction's load finds it in the store buffer.
      const V total(Combine()(even, odd).fold(Combine()));
      total.store(rows.at(operands.target, run) + row * rows.stride[operands.target.space]);
    }
  }
}

}  // namespace jaxrnn::JAXRNN_ISA
