// What the passes hand to a cell's precompiled pointwise stages. stages.cc fills the table.

#pragma once

#include "base/types.h"
#include "cells/spec.h"

namespace jaxrnn {

// One step of one row. A state is `slots` vectors, padded to whole cache lines.
template <class T>
struct RowStep {
  const T* before = nullptr;  // the state on arrival
  T* after = nullptr;
  T* record = nullptr;  // on the tape; null in inference
  void* y = nullptr;    // the row of y, or in BWD of dy
  // What the step's first product multiplies: h in FWD, and in BWD the record of the step after.
  // Null at the start of a sequence or an episode, where the product is zero.
  const T* operand = nullptr;
};

// What every tile of a pass has in common.
template <class T>
struct CellContext {
  Index hidden_size = 0;
  Index output_size = 0;
  Index slot_stride = 0;
  const T* vectors = nullptr;  // [count, slot_stride]
  Activation activation = {};
  DType y_dtype = DType::kF32;
};

// Some units of some rows, just multiplied and still in cache. Each row of `inputs` and `products`
// has its gates side by side, and room to read whole vectors of each.
template <class T>
struct CellTile {
  const RowStep<T>* steps = nullptr;
  Index rows = 0;
  Range units = {};
  const T* const* products = nullptr;
  const T* inputs = nullptr;
  Index input_stride = 0;
  Index gate_stride = 0;
};

template <class T>
using Epilogue = void (*)(const CellContext<T>&, const CellTile<T>&);

template <class T>
struct CellKernels {
  Epilogue<T> forward[kMaxStages];
  Epilogue<T> backward[kMaxStages];
};

// Those of the instruction set with this name, in the order of cells/all.h.
template <class T>
const CellKernels<T>* cell_kernels_for(const char* isa);

}  // namespace jaxrnn
