// The cells from their formulas, one double at a time. It shares no arithmetic with the kernels,
// and has no backward formulas at all: its gradients come from automatic differentiation.

#pragma once

#include "example.h"

namespace jaxrnn {

struct Reference {
  std::map<std::string, std::vector<double>> results;  // named as by Example::run, but no tapes

  // Rounding could tip a ReLU or a quantised state the other way, so the example proves nothing.
  bool on_an_edge = false;
};

Reference compute_reference(const Example& example);

}  // namespace jaxrnn
