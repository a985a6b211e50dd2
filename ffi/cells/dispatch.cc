#include <string_view>

#include "cells/stages.h"

namespace jaxrnn {

// stages.cc defines these, once for each instruction set.
namespace baseline {
template <class T>
const CellKernels<T>* cells();
}
namespace avx2 {
template <class T>
const CellKernels<T>* cells();
}
namespace avx512 {
template <class T>
const CellKernels<T>* cells();
}

template <class T>
const CellKernels<T>* cell_kernels_for([[maybe_unused]] const char* isa) {
#ifdef JAXRNN_WITH_AVX2
  if (std::string_view(isa) == "avx2") return avx2::cells<T>();
#endif
#ifdef JAXRNN_WITH_AVX512
  if (std::string_view(isa) == "avx512") return avx512::cells<T>();
#endif
  return baseline::cells<T>();
}

template const CellKernels<float>* cell_kernels_for(const char*);
template const CellKernels<double>* cell_kernels_for(const char*);

}  // namespace jaxrnn
