// What FWD and BWD have in common before the first step: the plan, the weights, the blocks of rows.

#pragma once

#include <vector>

#include "passes/context.h"
#include "passes/plan.h"
#include "passes/steps.h"
#include "passes/walk.h"
#include "passes/weights.h"
#include "runtime/handover.h"

namespace jaxrnn {

// W is Weights<T>, PanelWeights<T> or QuantizedWeights.
template <class T, class W>
struct Recurrence {
  Recurrence(Pass pass, const Problem& problem, const Resources& resources)
      : pass(pass),
        problem(problem),
        settings(resources.settings),
        kernels(settings.kernels<T>()),
        cell(kernels.cells()[problem.cell_index]),
        visits(count_visits(problem)),
        plan(plan_recurrence<T>(pass, problem, visits, resources)),
        team(resources.pool, plan.threads),
        context(make_context(problem, kernels, scratch)),
        zeros(make_zeros(problem, context, scratch)) {
    weights.reserve(kMaxStages + 1);
    for (int s = 0; s < problem.cell->stages; ++s) {
      add_weights(stage_source(problem, problem.cell->stage[s]), plan.recurrent);
    }
    if (pass == Pass::kForward || problem.out[Array::kX])
      add_weights(input_source(problem), plan.input);
  }

  // Packs the weights, then calls body(leg, team) for each block of rows and each part that is
  // handed over, with the team that is to share its steps.
  template <class Body>
  void for_each_leg(const Body& body) {
    // Each thread packs the slabs that are its share of every step.
    const Index parts = team.size();
    team.for_each(parts, [&](Index part) {
      for (const W& matrix : weights) matrix.prepare(Range{0, matrix.slabs()}.part(part, parts));
    });
    if (plan.row_blocks == 1) return body(Leg<T>{{0, problem.rows}}, team);

    const std::vector<Range> blocks = balanced_row_blocks(problem, visits, plan.row_blocks);
    Team alone;
    (plan.split_rows ? team : alone).for_each(plan.row_blocks, [&](Index block) {
      handover.run({blocks[block]}, [&](const Leg<T>& leg) {
        if (leg.rows.count > 0) body(leg, plan.split_rows ? alone : team);
      });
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
  mutable Handover<Leg<T>> handover{plan.row_blocks};
  const CellContext<T> context;
  const T* const zeros;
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
