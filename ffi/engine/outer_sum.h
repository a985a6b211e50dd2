// A weight's gradient: transpose(operands) * gradient, a sum of outer products over all steps.
//
// Each thread takes a block of the result and goes through the steps for it, packing what it needs
// as it goes, so threads never wait for each other. Every block of steps is summed from zero and
// then added, which keeps long sums accurate.

#pragma once

#include <vector>

#include "engine/resources.h"

namespace jaxrnn {

struct OuterSum {
  // One weight's part. Several that share a gradient are stacked, so that it is packed only once.
  struct Part {
    Matrix operand;  // [steps, rows]. Without data it is a column of ones, as a bias has.
    Index rows;
    Matrix result;  // [rows, columns]
  };

  Index steps = 0;
  Index columns = 0;
  Matrix gradient = {};  // [steps, columns]
  std::vector<Part> parts = {};
  // Whether the results hold earlier sums, to add to. They are then of the accumulation type, have
  // room for whole vectors in each row, and lie one under the other.
  bool continues = false;

  Index rows() const {
    Index sum = 0;
    for (const Part& part : parts) sum += part.rows;
    return sum;
  }

  // In multiply-adds. Packing and storing cost about as much as a few more rows and steps.
  double cost() const { return (rows() + 8.0) * columns * (steps + 8.0); }
};

template <class T>
void compute(const OuterSum& sum, const Settings& settings, Team& team);

}  // namespace jaxrnn
