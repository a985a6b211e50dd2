// UPD: the weights' gradients, from x and the tape as BWD has left it.
//
// A matrix's gradient is transpose(operand) * (gradient of the product), summed over all steps that
// were taken. A vector's gradient is the sum of some fields of the tape.

#include <utility>
#include <vector>

#include "passes/matmul.h"
#include "passes/passes.h"
#include "passes/plan.h"
#include "passes/steps.h"

namespace jaxrnn {

template <class T>
void update(const Problem& problem, const Resources& resources) {
  Scratch scratch;
  const TakenSteps steps(problem, scratch);
  const Data tape = problem.in[Array::kTape];

  std::vector<Matmul<T>> jobs;
  double cost = 0;
  // `fields` are the columns of the tape that hold the gradient. Either result may be unwanted.
  const auto add_job = [&](Matrix operand, Index size, Range fields, Matrix target, Data sums) {
    if (!target.data && !sums) return;
    jobs.push_back({.rows = target.data ? size : 0,
                    .columns = fields.count,
                    .depth = steps.count(),
                    .a = {operand, /*transposed=*/true},
                    .b = {steps.of_tape(tape, 0).from(0, fields.first)},
                    .result = target,
                    .column_sums = sums});
    cost += jobs.back().cost();
  };

  add_job(steps.of_x(problem.in[Array::kX]), problem.input_size, {0, problem.gate_columns()},
          {problem.out[Array::kKernel], problem.gate_columns()}, problem.out[Array::kBias]);

  const VectorSpec& vectors = problem.cell->vectors;
  const Range vector_fields = {problem.field_offset(vectors.first_gradient_field),
                               vectors.count * problem.hidden_size};
  Data vector_sums = problem.out[Array::kVectors];

  for (int s = 0; s < problem.cell->stages; ++s) {
    const StageSpec& stage = problem.cell->stage[s];
    Matrix target = problem.stage_weights(stage, problem.out);
    for (const Range& fields : problem.gradient_spans(stage)) {
      // If the vectors' gradient sums these very fields, it comes along for one more row.
      const bool same = fields.first == vector_fields.first && fields.count == vector_fields.count;
      add_job(steps.of_tape(tape, stage.operand_field), problem.operand_size(stage), fields, target,
              same ? std::exchange(vector_sums, Data()) : Data());
      target = target.from(0, fields.count);
    }
  }
  add_job({}, 0, vector_fields, {}, vector_sums);

  Team team(resources.pool, threads_for<T>(cost, resources));
  for (const Matmul<T>& job : jobs) job.run(resources.settings, team);
}

template void update<float>(const Problem&, const Resources&);
template void update<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
