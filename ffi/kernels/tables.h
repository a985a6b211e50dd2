// The tables of one instruction set that kernels.cc points to, and other files define.

#pragma once

#include "kernels/kernels.h"

namespace jaxrnn::JAXRNN_ISA {

template <class T>
const CellKernels<T>* cells();  // cells/stages.cc

template <class T>
const Operation<T>* operations();  // kernels/operations.cc

}  // namespace jaxrnn::JAXRNN_ISA
