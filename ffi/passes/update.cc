// UPD: the weights' gradients, from x and the tape as BWD has left it.
//
// Each gradient is a sum, over all steps that were taken, of an operand times some fields of the
// tape. For a matrix the operand is what FWD multiplied by it; for a vector it is 1.

#include <algorithm>
#include <vector>

#include "engine/outer_sum.h"
#include "passes/passes.h"
#include "passes/steps.h"

namespace jaxrnn {
namespace {

struct Gradient {
  Range fields;  // as columns of the tape
  OuterSum::Part part;
};

std::vector<Gradient> wanted_gradients(const Problem& problem, Matrix x, Matrix tape) {
  const Range gates = {0, problem.gate_columns()};
  const VectorSpec& vectors = problem.cell->vectors;
  const Range vector_fields = {problem.field_offset(vectors.first_gradient_field),
                               vectors.count * problem.hidden_size};
  std::vector<Gradient> gradients = {
      {gates, {x, problem.input_size, {problem.out[Array::kKernel], gates.count}}},
      {gates, {{}, 1, {problem.out[Array::kBias]}}},
      {vector_fields, {{}, 1, {problem.out[Array::kVectors]}}},
  };
  for (int s = 0; s < problem.cell->stages; ++s) {
    const StageSpec& stage = problem.cell->stage[s];
    const Matrix operand = tape.from(0, problem.field_offset(stage.operand_field));
    const Array matrix = matrix_of(stage);
    Matrix result = {problem.out[matrix] + stage.first_gate * problem.hidden_size,
                     problem.columns_of(matrix)};
    for (const Range& fields : problem.gradient_spans(stage)) {
      gradients.push_back({fields, {operand, problem.operand_size(stage), result}});
      result = result.from(0, fields.count);
    }
  }
  std::erase_if(gradients, [](const Gradient& gradient) { return !gradient.part.result.data; });
  return gradients;
}

// Cuts the tape wherever a gradient's fields begin or end. Each piece makes one sum, for all the
// gradients that read it.
std::vector<OuterSum> group_by_fields(const std::vector<Gradient>& gradients, Matrix tape,
                                      Index steps) {
  std::vector<Index> cuts;
  for (const Gradient& gradient : gradients) {
    cuts.insert(cuts.end(), {gradient.fields.first, gradient.fields.end()});
  }
  std::ranges::sort(cuts);
  std::vector<OuterSum> sums;
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    const Range piece = {cuts[i - 1], cuts[i] - cuts[i - 1]};
    OuterSum sum = {.steps = steps, .columns = piece.count, .gradient = tape.from(0, piece.first)};
    for (const auto& [fields, part] : gradients) {
      if (piece.overlap(fields).count == 0) continue;
      sum.parts.push_back(
          {part.operand, part.rows, part.result.from(0, piece.first - fields.first)});
    }
    if (!sum.parts.empty()) sums.push_back(std::move(sum));
  }
  return sums;
}

}  // namespace

std::vector<OuterSum> weight_gradients(const Problem& problem, Matrix x, Matrix tape, Index steps) {
  return group_by_fields(wanted_gradients(problem, x, tape), tape, steps);
}

template <class T>
void update(const Problem& problem, const Resources& resources) {
  Scratch scratch;
  const TakenSteps steps(problem, scratch);
  const std::vector<OuterSum> sums =
      weight_gradients(problem, steps.of_x(problem.in[Array::kX]),
                       steps.of_tape(problem.in[Array::kTape]), steps.count());
  double cost = 0;
  for (const OuterSum& sum : sums) cost += sum.cost();
  Team team(resources.pool, threads_for<T>(cost, resources));
  for (const OuterSum& sum : sums) compute<T>(sum, resources.settings, team);
}

template void update<float>(const Problem&, const Resources&);
template void update<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
