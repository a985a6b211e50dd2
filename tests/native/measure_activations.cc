// The worst error of the vector sigmoid and tanh over all 2^32 values of float32, for each
// instruction set. It takes about a minute, so CI only compiles it.

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <vector>

#include "cells/all.h"
#include "cells/stages.h"
#include "kernels/kernels.h"
#include "runtime/machine.h"

namespace jaxrnn {
namespace {

constexpr int kBlock = 1024;
constexpr double kBound = 5e-7;

// Near zero and far from it, the cheap forms are exact in double precision.
double exact(Activation::Kind kind, double x) {
  const double size = std::fabs(x);
  if (kind == Activation::kTanh) {
    if (size < 0x1p-14) return x - x * x * x * (1.0 / 3);
    return size > 20 ? std::copysign(1, x) : std::tanh(x);
  }
  if (size < 0x1p-16) return 0.5 + x * 0.25;
  return size > 750 ? x > 0 : 1 / (1 + std::exp(-x));
}

struct Worst {
  double error = 0;  // relative
  float at = 0;

  void add(float x, double got, double want) {
    const double difference = std::fabs(got - want), size = std::fabs(want);
    if (difference <= error * size || (std::isnan(x) && std::isnan(got))) return;
    // Denormals are flushed to zero.
    if (size < FLT_MIN && difference < FLT_MIN) return;
    *this = {std::isnan(difference) ? INFINITY : difference / size, x};
  }
};

// The epilogue of the dense layer is the activation and nothing else.
void apply(const InstructionSet& isa, Activation::Kind kind, const float* x, float* y) {
  int dense = 0;
  while (kCellSpecs[dense].stages > 0) ++dense;
  const RowStep<float> step = {.y = y};
  const FlushDenormals flush;
  cell_kernels_for<float>(isa.name)[dense].forward[0](
      {.activation = {kind}}, {.steps = &step, .rows = 1, .units = {0, kBlock}, .inputs = x});
}

bool measure(const char* name, Activation::Kind kind) {
  const auto& isas = available_instruction_sets();
  std::vector<Worst> worst(isas.size());
  float x[kBlock], y[kBlock];
  double want[kBlock];
  for (Index first = 0; first < Index{1} << 32; first += kBlock) {
    for (int i = 0; i < kBlock; ++i) {
      x[i] = std::bit_cast<float>(static_cast<std::uint32_t>(first + i));
      want[i] = exact(kind, x[i]);
    }
    for (std::size_t s = 0; s < isas.size(); ++s) {
      apply(*isas[s], kind, x, y);
      for (int i = 0; i < kBlock; ++i) worst[s].add(x[i], y[i], want[i]);
    }
  }
  bool within = true;
  for (std::size_t s = 0; s < isas.size(); ++s) {
    std::printf("%s, %s: %.3g at %.9g\n", name, isas[s]->name, worst[s].error, worst[s].at);
    within &= worst[s].error < kBound;
  }
  return within;
}

}  // namespace
}  // namespace jaxrnn

int main() {
  using namespace jaxrnn;
  const bool sigmoid = measure("sigmoid", Activation::kSigmoid);
  const bool tanh = measure("tanh", Activation::kTanh);
  return !(sigmoid && tanh);
}
