// A large matrix product with no recurrence in it: dx and the weights' gradients.
//
// Each thread takes a block of the result and goes through the depth for it, packing what it needs
// as it goes, so threads never wait for each other. Every depth block is summed from zero and then
// added, which keeps long sums accurate.

#pragma once

#include "passes/passes.h"

namespace jaxrnn {

struct Factor {
  Matrix matrix;
  bool transposed = false;
};

// a [rows, depth] * b [depth, columns]
template <class T>
struct Matmul {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Factor a = {};
  Factor b = {};
  Matrix result = {};
  // If wanted: the sums of b's columns. They cost one more row of a, made of ones.
  Data column_sums = {};

  // In multiply-adds. Packing b costs about as much as using it for a few rows.
  double cost() const { return (rows + 8.0) * columns * depth; }

  void run(const Settings& settings, Team& team) const;
};

}  // namespace jaxrnn
