#include "passes/passes.h"

#include <cstring>

#include "engine/groups.h"
#include "runtime/scratch.h"

namespace jaxrnn {
namespace {

template <class T>
void run_group(Pass pass, const Problem& problem, const Resources& resources) {
  if (pass == Pass::kUpdate) return update<T>(problem, resources);
  if (problem.cell->stages == 0) return dense<T>(pass, problem, resources);
  (pass == Pass::kForward ? forward<T> : backward<T>)(problem, resources);
}

void prepare_results(const Groups& groups) {
  const auto bytes = [&](Array array) {
    return groups.count * groups.out_strides[array] * size_of(groups.first.out[array].dtype);
  };
  // BWD works on the tape in place. XLA hands it one buffer for both, unless told otherwise.
  const Data old_tape = groups.first.in[Array::kTape], tape = groups.first.out[Array::kTape];
  if (old_tape && tape && old_tape.address != tape.address) {
    std::memcpy(tape.address, old_tape.address, bytes(Array::kTape));
  }
  for (Array array : {Array::kX, Array::kY, Array::kTape, Array::kKernel, Array::kRecurrent}) {
    if (array != Array::kTape || !old_tape)
      advise_huge_pages(groups.first.out[array].address, bytes(array));
  }
}

}  // namespace

void run_pass(Pass pass, const Groups& groups, const Resources& resources) {
  prepare_results(groups);
  const Problem& p = groups.first;
  const auto run = p.dtype == DType::kF64 ? run_group<double> : run_group<float>;
  // Packing a weight costs about as much as using it for a few rows.
  const double each =
      (1.0 * p.rows * p.steps + 8) * (p.input_size + p.output_size) * p.gate_columns();
  for_each_group(groups.count, each, resources, [&](Index group, const Resources& own) {
    // A streamed step is short enough for a copy of the problem to show.
    group == 0 ? run(pass, p, own) : run(pass, groups[group], own);
  });
}

}  // namespace jaxrnn
