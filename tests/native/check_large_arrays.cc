// Index arithmetic past 2^31 elements. It needs 11 GB of memory, so CI only compiles it.
//
// A short problem is put at the end of a very long one whose other steps are all skipped. The two
// must give the same bits.

#include <cstdio>
#include <cstring>

#include "cells/all.h"
#include "example.h"
#include "pools.h"
#include "runtime/machine.h"

namespace jaxrnn {
namespace {

char* last_bytes(const Tensor& tensor, Index count) {
  return tensor.data.get() + tensor.bytes() - count;
}

Example lengthen(Example example, Index steps) {
  example.problem.steps = steps;
  for (Tensor* tensor :
       {&example.operands.at("x"), &example.operands.at("control"), &example.cotangents.at("y")}) {
    const Tensor longer(tensor->dtype, example.sequence_shape(tensor->shape.back()));
    std::memcpy(last_bytes(longer, tensor->bytes()), tensor->data.get(), tensor->bytes());
    *tensor = longer;
  }
  return example;
}

// `width` is that of the arrays that are to be large.
bool check(const char* arrays, const CellSpec& cell, Index inputs, Index hidden, Index width,
           bool training) {
  Example small;
  small.training = training;
  small.problem = {.cell = &cell,
                   .activation = {Activation::kTanh},
                   .rows = 7,
                   .steps = 3,
                   .input_size = inputs,
                   .hidden_size = hidden,
                   .output_size = hidden,
                   .dtype = DType::kBF16,
                   .time_major = true,
                   .in = {},
                   .out = {}};
  // Draws until there is a mask, and it lets the last step run.
  Random random(0);
  do {
    small.operands = small.cotangents = {};
    small.fill(random);
  } while (!small.operands.contains("control") ||
           small.operands.at("control").get(small.problem.rows * small.problem.steps - 1) != kRun);
  small.unwanted = {"dtape"};

  TestPool pool(TestPool::kPrompt);
  const Resources resources = {{.isa = available_instruction_sets().back()}, pool.with_threads(2)};
  const Index steps = (Index{1} << 31) / (small.problem.rows * width) + 10;
  const Tensors expected = small.run(resources), got = lengthen(small, steps).run(resources);
  bool same = true;
  for (const auto& [name, tensor] : expected) {
    const char* end = last_bytes(got.at(name), tensor.bytes());
    same &= std::memcmp(end, tensor.data.get(), tensor.bytes()) == 0;
  }
  std::printf("%s past 2^31 elements: %s\n", arrays, same ? "right" : "WRONG");
  return same;
}

}  // namespace
}  // namespace jaxrnn

int main() {
  using namespace jaxrnn;
  const bool x = check("x and dx", Gru::kSpec, 1000, 3, 1000, true);
  const bool y = check("y", SimpleRnn::kSpec, 2, 300, 300, false);
  const bool tape = check("The tape", Lstm<false, false>::kSpec, 2, 50, 6 * 50, true);
  return !(x && y && tape);
}
