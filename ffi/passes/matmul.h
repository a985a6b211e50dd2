// A large matrix product with no recurrence in it: dx, the weights' gradients and the dense layer.
//
// Each thread takes a block of the result and goes through the depth for it, packing what it needs
// as it goes, so threads never wait for each other. Every depth block is summed from zero and then
// added, which keeps long sums accurate.

#pragma once

#include <functional>

#include "passes/passes.h"

namespace jaxrnn {

struct Factor {
  Matrix matrix;
  bool transposed = false;
};

// A finished part of the result, still in cache. Its rows are padded to whole vectors.
template <class T>
struct ResultBlock {
  Range rows;
  Range columns;
  const T* values;
  Index stride;
};

// a [rows, depth] * b [depth, columns] + bias
template <class T>
struct Matmul {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Factor a = {};
  Factor b = {};
  Data bias = {};
  // Gives `a` one more row, of ones, so that the result's last row holds the sums of b's columns.
  bool with_column_sums = false;

  // In multiply-adds. Packing b costs about as much as using it for a few rows.
  double cost() const { return (rows + 8.0) * columns * depth; }

  // Hands each part of the result to `finish`, from several threads at once.
  void run(const Settings& settings, Team& team,
           const std::function<void(const ResultBlock<T>&)>& finish) const;

  void store(Matrix target, const Settings& settings, Team& team, Data column_sums = {}) const;
};

}  // namespace jaxrnn
