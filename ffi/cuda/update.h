// UPD: each matrix's gradient as a product over all steps, and each vector's as column sums.
//
// The tape is zero at skipped steps, so they add nothing.

#pragma once

#include "cuda/job.h"

namespace jaxrnn::cuda {

// Row i of `to` is the sum of block i of the rows of `from`.
template <class T>
struct SumBlocks {
  View from, to;
  Index rows, block;

  JAXRNN_INLINE void operator()(Point p) const {
    T sum = 0;
    for (Index row = p.row * block; row < smaller((p.row + 1) * block, rows); ++row) {
      sum += from.at<T>({p.group, row, p.column});
    }
    store(to, p, sum);
  }
};

// Two rounds with a fixed order, and no atomics, so that every run gives the same bits.
template <class T, class Device>
void sum_columns(const Job<T, Device>& job, View fields, Index columns, View to) {
  if (!to) return;
  constexpr Index kBlock = 128;
  const Index blocks = ceil_div(job.all_rows(), kBlock);
  const View partial = job.scratch(blocks, columns);
  job.launch(blocks, columns, SumBlocks<T>{fields, partial, job.all_rows(), kBlock});
  job.launch(1, columns, SumBlocks<T>{partial, to, blocks, blocks});
}

template <class T, class Device>
View x_in_tape_order(const Job<T, Device>& job) {
  const View x = job.operand(Array::kX);
  if (job.timeline.follows_tape()) return job.widened(x, job.all_rows(), x.stride);
  const View copy = job.scratch(job.all_rows(), x.stride);
  job.launch(job.all_rows(), x.stride, Reorder<T, true>{job.timeline, x, copy});
  return copy;
}

template <class T, class Device>
void update(const Job<T, Device>& job) {
  const Problem& problem = job.problem;
  const View tape = job.operand(Array::kTape);
  const auto field = [&](int field) { return tape.from(0, problem.field_offset(field)); };
  const auto outer_sum = [&](View operand, Index size, Range gradient, View to) {
    const Factor left = {operand, /*transposed=*/true}, right = {tape.from(0, gradient.first)};
    job.multiply({size, gradient.count, job.all_rows(), left, right}, to);
  };

  if (const View to = job.result(Array::kKernel)) {
    outer_sum(x_in_tape_order(job), problem.input_size, {0, problem.gate_columns()}, to);
  }
  for (int s = 0; s < problem.cell->stages; ++s) {
    const StageSpec& stage = problem.cell->stage[s];
    View to = job.stage_result(stage);
    if (!to) continue;
    for (const Range& gradient : problem.gradient_spans(stage)) {
      outer_sum(field(stage.operand_field), problem.operand_size(stage), gradient, to);
      to = to.from(0, gradient.count);
    }
  }

  const VectorSpec& vectors = problem.cell->vectors;
  sum_columns(job, tape, problem.gate_columns(), job.result(Array::kBias));
  sum_columns(job, field(vectors.first_gradient_field), vectors.count * problem.hidden_size,
              job.result(Array::kVectors));
}

}  // namespace jaxrnn::cuda
