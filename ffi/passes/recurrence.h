// What FWD and BWD have in common before the first step: the plan, the weights, the blocks of rows.

#pragma once

#include <algorithm>
#include <vector>

#include "passes/plan.h"
#include "passes/steps.h"
#include "passes/weights.h"

namespace jaxrnn {

// W is Weights<T> or QuantizedWeights.
template <class T, class W>
struct Recurrence {
  Recurrence(Pass pass, const Problem& problem, const Resources& resources)
      : pass(pass),
        problem(problem),
        settings(resources.settings),
        kernels(settings.kernels<T>()),
        cell(kernels.cells[problem.cell_index]),
        visits(count_visits(problem)),
        plan(plan_recurrence<T>(pass, problem, visits, resources)),
        team(resources.pool, plan.threads) {
    const Index stride = padded_stride<T>(std::max(problem.hidden_size, problem.output_size));
    const int count = problem.cell->vectors.count;
    T* vectors = scratch.take_zeros<T>(count * stride);
    if (const Data given = problem.in[Array::kVectors]) {
      kernels.load({given, problem.hidden_size}, count, problem.hidden_size, vectors, stride);
    }
    context = {problem.hidden_size, problem.output_size, stride, vectors,
               problem.activation,  problem.dtype};
    zeros = scratch.take_zeros<T>(std::max(problem.cell->slots, problem.cell->gates) * stride);

    weights.reserve(kMaxStages + 1);
    for (int s = 0; s < problem.cell->stages; ++s) {
      const StageSpec& stage = problem.cell->stage[s];
      add_weights({.array = matrix_of(stage),
                   .first_column = stage.first_gate * problem.hidden_size,
                   .depth = problem.operand_size(stage),
                   .units = problem.units(stage),
                   .gates = stage.gates},
                  plan.recurrent);
    }
    if (pass == Pass::kForward || problem.out[Array::kX]) {
      add_weights({.array = Array::kKernel,
                   .depth = problem.input_size,
                   .units = problem.hidden_size,
                   .gates = problem.cell->gates,
                   .bias = problem.in[Array::kBias]},
                  plan.input);
    }
  }

  // Packs the weights, then calls body(rows, team) for each block of rows, with the team that is to
  // share that block's steps.
  template <class Body>
  void for_each_row_block(const Body& body) {
    // Each thread packs the slabs that are its share of every step.
    team.for_each(team.size(), [&](Index part, int) {
      for (const W& matrix : weights)
        matrix.prepare(Range{0, matrix.slabs()}.part(part, team.size()));
    });
    const std::vector<Range> blocks = balanced_row_blocks(problem, visits, plan.row_blocks);
    Team alone;
    (plan.split_rows ? team : alone).for_each(plan.row_blocks, [&](Index block, int) {
      if (blocks[block].count > 0) body(blocks[block], plan.split_rows ? alone : team);
    });
  }

  const Pass pass;
  const Problem& problem;
  const Settings& settings;
  const Kernels<T>& kernels;
  const CellKernels<T>& cell;
  const Index visits;
  const Plan plan;
  Scratch scratch;
  Team team;
  CellContext<T> context;
  const T* zeros;          // as long as a state, or a row of a product
  std::vector<W> weights;  // one for each stage, then the input kernel if it is needed

 private:
  // `source` is the matrix as FWD uses it. BWD multiplies by its transpose.
  void add_weights(WeightSource source, const Blocking& blocking) {
    if (pass == Pass::kBackward) {
      source = {.array = source.array,
                .first_column = source.first_column,
                .depth = source.gates * source.units,
                .units = source.depth,
                .transposed = true};
    }
    weights.emplace_back(problem, settings, source, blocking, scratch);
  }
};

}  // namespace jaxrnn
