// What every epilogue of a pass reads besides its tile.

#pragma once

#include <algorithm>

#include "cells/stages.h"
#include "core/problem.h"
#include "kernels/kernels.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
CellContext<T> make_context(const Problem& problem, const Kernels<T>& kernels, Scratch& scratch) {
  const Index stride = padded_stride<T>(std::max(problem.hidden_size, problem.output_size));
  const int count = problem.cell->vectors.count;
  T* vectors = scratch.take_zeros<T>(count * stride);
  if (const Data given = problem.in[Array::kVectors]) {
    kernels.load({given, problem.hidden_size}, count, problem.hidden_size, vectors, stride);
  }
  return {problem.hidden_size, problem.output_size, stride, vectors,
          problem.activation,  problem.dtype};
}

// Enough of them for a state, or a row of a product.
template <class T>
const T* make_zeros(const Problem& problem, const CellContext<T>& context, Scratch& scratch) {
  return scratch.take_zeros<T>(std::max(problem.cell->slots, problem.cell->gates) *
                               context.slot_stride);
}

}  // namespace jaxrnn
