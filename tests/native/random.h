// Seeded random numbers.

#pragma once

#include <initializer_list>
#include <random>

#include "base/types.h"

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

}  // namespace jaxrnn
