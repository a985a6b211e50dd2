// The cells' stages, compiled once for each instruction set under the rule of kernels/kernels.cc.

#include "cells/stages.h"

#include "cells/all.h"
#include "cells/epilogue.h"

namespace jaxrnn::JAXRNN_ISA {
namespace {

template <class T, class List>
struct Table;

template <class T, class... Cells>
struct Table<T, CellList<Cells...>> {
  static constexpr CellKernels<T> kRows[] = {cell_kernels<T, Cells>()...};
};

}  // namespace

template <class T>
const CellKernels<T>* cells() {
  return Table<T, AllCells>::kRows;
}

template const CellKernels<float>* cells();
template const CellKernels<double>* cells();

}  // namespace jaxrnn::JAXRNN_ISA
