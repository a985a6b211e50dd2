// What all the rows of a pass share: the cell's precompiled stages, and what those read besides
// their tile.

#pragma once

#include <algorithm>

#include "cells/stages.h"
#include "engine/settings.h"
#include "passes/problem.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
struct CellPass {
  CellPass(Pass pass, const Problem& problem, const Settings& settings, Scratch& scratch)
      : pass(pass),
        problem(problem),
        cell(cell_kernels_for<T>(settings.isa->name)[problem.cell_index]) {
    const CellSpec& spec = *problem.cell;
    const Index hidden = problem.hidden_size, output = problem.output_size;
    const Index stride = padded_stride<T>(std::max(hidden, output));
    T* vectors = scratch.take_zeros<T>(spec.vectors.count * stride);
    if (const Data given = problem.in[Array::kVectors]) {
      settings.kernels<T>().load({given, hidden}, spec.vectors.count, hidden, vectors, stride);
    }
    context = {hidden, output, stride, vectors, problem.activation, problem.dtype};
    zeros = scratch.take_zeros<T>(std::max(spec.slots, spec.gates) * stride);
  }

  const Pass pass;
  const Problem& problem;
  const CellKernels<T>& cell;
  CellContext<T> context;
  const T* zeros;  // enough for a state, or a row of a product
};

}  // namespace jaxrnn
