// A problem with data, and a way to take it through FWD, BWD and UPD.

#pragma once

#include <set>
#include <string>

#include "cells/all.h"
#include "passes/passes.h"
#include "random.h"
#include "tensor.h"

namespace jaxrnn {

struct Example {
  Problem problem;  // without its arrays
  Index groups = 1;
  bool training = true;
  bool combined = false;           // BWD does UPD's work.
  Tensors operands;                // of FWD
  Tensors cotangents;              // of y, and perhaps of h and c
  std::set<std::string> unwanted;  // optional results that are left out

  // Draws the operands and cotangents, and which of the optional arrays there are.
  void fill(Random& random);

  // All results. Gradients have a "d" before their name, and "dtape" is the tape after BWD.
  Tensors run(const Resources& resources) const;

  std::string describe() const;

  std::vector<Index> sequence_shape(Index width) const;
};

}  // namespace jaxrnn
