// BWD: from dy and the tape to the gates' gradients, the initial carry's gradient and dx.
//
// It mirrors FWD. Going forward a product feeds an epilogue; going backward the same product,
// transposed, feeds the epilogue *before* it. For the last stage that is the first product of the
// step after, so that one is put off until the row's next visit, where it is fused again.

#include "passes/matmul.h"
#include "passes/passes.h"
#include "passes/recurrence.h"

namespace jaxrnn {
namespace {

template <class T>
class BackwardBlock {
 public:
  BackwardBlock(const Recurrence<T, Weights<T>>& shared, Range rows, Team& team)
      : shared_(shared),
        problem_(shared.problem),
        rows_(rows.count),
        block_(shared, rows, team),
        visits_(block_.scratch.template take<Visit<T>>(rows.count)) {
    for (int s = 0; s < problem_.cell->stages; ++s) {
      spans_[s] = problem_.gradient_spans(problem_.cell->stage[s]);
    }
  }

  void run() {
    while (!block_.walk.done()) {
      const Index count = block_.walk.advance(visits_);
      const Order order = block_.next_order();
      if (problem_.cell->stages == 0) run_epilogue_alone(count);
      for (int s = problem_.cell->stages - 1; s >= 0; --s) run_stage(s, count, order);
    }
    block_.walk.write_carry();
    if (problem_.out[Array::kH]) add_last_product();
  }

 private:
  // A dense layer has no product before its epilogue.
  void run_epilogue_alone(Index count) {
    block_.for_each_part(count, [&](Range rows) {
      shared_.cell.backward[0](shared_.context,
                               {visits_ + rows.first, rows.count, {0, problem_.hidden_size}});
    });
  }

  void run_stage(int s, Index count, Order order) {
    const int next = (s + 1) % problem_.cell->stages;
    const Weights<T>& weights = shared_.weights[next];
    const auto operand_of = [visits = visits_, next](Index i) {
      return next == 0 ? visits[i].link : visits[i].record;
    };
    block_.for_each_tile(weights, count, order, [&](Index slab, Range rows, int member) {
      const Tile<T> tile = {
          .visits = visits_ + rows.first,
          .rows = rows.count,
          .units = weights.units(slab),
          .products = block_.multiply(weights, slab, rows, spans_[next], member, operand_of)};
      shared_.cell.backward[s](shared_.context, tile);
    });
  }

  // The product that each row's last visit has put off belongs to the initial h.
  void add_last_product() {
    const Weights<T>& weights = shared_.weights[0];
    const Walk<T>& walk = block_.walk;
    const auto link_of = [&](Index i) { return walk.place(i).link; };
    block_.for_each_tile(weights, rows_, block_.next_order(),
                         [&](Index slab, Range rows, int member) {
                           const T* const* products =
                               block_.multiply(weights, slab, rows, spans_[0], member, link_of);
                           const Range units = weights.units(slab);
                           for (Index i = 0; i < rows.count; ++i) {
                             T* dh = walk.carry(problem_.out, kH, rows.first + i) + units.first;
                             for (Index j = 0; j < units.count; ++j) dh[j] += products[i][j];
                           }
                         });
  }

  const Recurrence<T, Weights<T>>& shared_;
  const Problem& problem_;
  const Index rows_;
  RowBlock<T, Weights<T>> block_;
  Visit<T>* const visits_;
  std::vector<Range> spans_[kMaxStages];
};

template <class T>
void run_recurrence(const Problem& problem, const Resources& resources) {
  Recurrence<T, Weights<T>> shared(Pass::kBackward, problem, resources);
  for (int s = 0; s < problem.cell->stages; ++s) {
    const StageSpec& stage = problem.cell->stage[s];
    shared.add_weights({.array = matrix_of(stage),
                        .first_column = stage.first_gate * problem.hidden_size,
                        .depth = stage.gates * problem.units(stage),
                        .units = problem.operand_size(stage),
                        .transposed = true},
                       shared.plan.recurrent_packing);
  }
  shared.for_each_row_block(
      [&](Range rows, Team& team) { BackwardBlock(shared, rows, team).run(); });
}

// dx, in one product over all steps.
template <class T>
void input_gradient(const Problem& problem, const Resources& resources) {
  Scratch scratch;
  const TakenSteps steps(problem, scratch);
  const Matmul<T> matmul = {
      .rows = steps.count(),
      .columns = problem.input_size,
      .depth = problem.gate_columns(),
      .a = {steps.of_tape(problem.out[Array::kTape], 0)},
      .b = {{problem.in[Array::kKernel], problem.gate_columns()}, /*transposed=*/true},
      .result = steps.of_x(problem.out[Array::kX])};
  Team team(resources.pool, threads_for<T>(matmul.cost(), resources));
  matmul.run(resources.settings, team);
  clear_skipped_steps(problem, Array::kX, team);
}

}  // namespace

template <class T>
void backward(const Problem& problem, const Resources& resources) {
  run_recurrence<T>(problem, resources);
  if (problem.out[Array::kX]) input_gradient<T>(problem, resources);
}

template void backward<float>(const Problem&, const Resources&);
template void backward<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
