// A problem with data, and a way to take it through FWD, BWD and UPD.

#pragma once

#include <initializer_list>
#include <random>
#include <set>
#include <string>

#include "passes/passes.h"
#include "tensor.h"

namespace jaxrnn {

// It does without the standard distributions, which differ between libraries.
class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  Index below(Index bound) { return engine_() % bound; }
  bool one_in(Index count) { return below(count) == 0; }
  double signed_unit() { return (engine_() >> 11) * 0x1p-52 - 1; }

  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

 private:
  std::mt19937_64 engine_;
};

struct Example {
  Problem problem;  // without its arrays
  Index groups = 1;
  bool training = true;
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
