// FWD: from x, the carry and the weights to y, the final carry and, in training, the tape.
//
// xW does not depend on the state, so it is computed for a *chunk* of steps in one product, which
// makes good use of W even with a single row. The chunk's size is bounded, and with it the scratch.

#include "passes/passes.h"
#include "passes/quantized_weights.h"
#include "passes/recurrence.h"

namespace jaxrnn {
namespace {

template <class T, class W>
class ForwardBlock {
 public:
  ForwardBlock(const Recurrence<T, W>& shared, Range rows, Team& team)
      : shared_(shared),
        problem_(shared.problem),
        kernel_(shared.weights.back()),

        block_(shared, rows, team),
        capacity_(smaller(shared.plan.hoisted_rows - 1 + rows.count, rows.count * problem_.steps)),
        x_stride_(padded_stride<T>(problem_.input_size)),
        visits_(block_.scratch.template take<Visit<T>>(capacity_)),
        step_sizes_(block_.scratch.template take<Index>(capacity_)),
        x_picks_(block_.scratch.template take<Index>(capacity_)),
        x_rows_(block_.scratch.template take<const T*>(capacity_)),
        x_(block_.scratch.template take<T>(capacity_ * x_stride_)),
        inputs_(
            block_.scratch.template take<T>(kernel_.slabs() * capacity_ * kernel_.row_stride())) {
    for (Index i = 0; i < capacity_; ++i) x_rows_[i] = x_ + i * x_stride_;
    if (W::kQuantized)
      staged_ = block_.scratch.template take<T>(rows.count * shared.context.slot_stride);
  }

  void run() {
    while (!block_.walk.done()) {
      Index rows = 0, steps = 0;
      while (rows < shared_.plan.hoisted_rows && !block_.walk.done()) {
        const Index count = block_.walk.advance(visits_ + rows);
        if (count > 0) step_sizes_[steps++] = count;
        rows += count;
      }
      compute_inputs(rows);
      for (Index step = 0, first = 0; step < steps; first += step_sizes_[step++]) {
        const Order order = block_.next_order();
        for (int s = 0; s < problem_.cell->stages; ++s)
          run_stage(s, {first, step_sizes_[step]}, order);
      }
    }
    block_.walk.write_carry();
  }

 private:
  T* inputs(Index slab, Index row) const {
    return inputs_ + (slab * capacity_ + row) * kernel_.row_stride();
  }

  // a = xW + b for the chunk. The copy of x converts it, and gathers rows that lie far apart.
  void compute_inputs(Index rows) {
    for (Index i = 0; i < rows; ++i) x_picks_[i] = visits_[i].sequence_row;
    const Matrix x = {problem_.in[Array::kX], problem_.input_size, x_picks_};
    block_.for_each_part(rows, [&](Range own) {
      kernel_.stage(x.from(own.first, 0), own.count, x_ + own.first * x_stride_, x_stride_);
    });

    const Range depth[] = {{0, problem_.input_size}};
    block_.for_each_tile(kernel_, rows, Order::kAscending, [&](Index slab, Range own, int member) {
      kernel_.multiply(slab, x_rows_ + own.first, own.count, depth, inputs(slab, own.first),
                       block_.spare(member));
      // A dense layer has nothing to add to it.
      if (problem_.cell->stages == 0) finish_tile(0, kernel_, slab, own, nullptr);
    });
  }

  void run_stage(int s, Range step, Order order) {
    const StageSpec& stage = problem_.cell->stage[s];
    const W& weights = shared_.weights[s];
    const Visit<T>* visits = visits_ + step.first;
    const Index stride = shared_.context.slot_stride;
    const Range span[] = {{stage.operand_slot * stride, problem_.operand_size(stage)}};
    const auto state_of = [=](Index i) { return s == 0 ? visits[i].link : visits[i].after; };

    // A float state is multiplied where it lies. A quantised one is converted first, zeros too.
    if constexpr (W::kQuantized) {
      block_.for_each_part(step.count, [&](Range own) {
        for (Index i = own.first; i < own.end(); ++i) {
          const T* state = state_of(i) ? state_of(i) : shared_.zeros;
          weights.stage({Data::of(state + span[0].first)}, 1, staged_ + i * stride, stride);
        }
      });
    }
    const auto operand_of = [&](Index i) {
      return W::kQuantized ? staged_ + i * stride : state_of(i);
    };

    block_.for_each_tile(weights, step.count, order, [&](Index slab, Range own, int member) {
      const T* const* products = block_.multiply(weights, slab, own, span, member, operand_of);
      finish_tile(s, weights, slab, {step.first + own.first, own.count}, products);
    });
  }

  // Runs the epilogue of stage s on some rows of the chunk. A projection takes no inputs.
  void finish_tile(int s, const W& weights, Index slab, Range rows,
                   const T* const* products) const {
    const Tile<T> tile = {
        .visits = visits_ + rows.first,
        .rows = rows.count,
        .units = weights.units(slab),
        .products = products,
        .inputs = problem_.cell->stage[s].projects ? inputs_ : inputs(slab, rows.first),
        .input_stride = kernel_.row_stride()};
    shared_.cell.forward[s](shared_.context, tile);
  }

  const Recurrence<T, W>& shared_;
  const Problem& problem_;
  const W& kernel_;

  RowBlock<T, W> block_;

  // The chunk, with a row for each visit.
  const Index capacity_;
  const Index x_stride_;
  Visit<T>* const visits_;
  Index* const step_sizes_;  // the visits in each step that has any
  Index* const x_picks_;
  const T** const x_rows_;
  T* const x_;       // [capacity, x_stride]
  T* const inputs_;  // [slabs, capacity, row_stride]

  T* staged_ = nullptr;  // [rows, slot_stride]: the quantised operand of a stage
};

template <class T, class W>
void run_forward(const Problem& problem, const Resources& resources) {
  Recurrence<T, W> shared(Pass::kForward, problem, resources);
  for (int s = 0; s < problem.cell->stages; ++s) {
    const StageSpec& stage = problem.cell->stage[s];
    shared.add_weights({.array = matrix_of(stage),
                        .first_column = stage.first_gate * problem.hidden_size,
                        .depth = problem.operand_size(stage),
                        .units = problem.units(stage),
                        .gates = stage.gates},
                       shared.plan.recurrent_packing);
  }
  shared.add_weights({.array = Array::kKernel,
                      .depth = problem.input_size,
                      .units = problem.hidden_size,
                      .gates = problem.cell->gates,
                      .bias = problem.in[Array::kBias]},
                     shared.plan.input_packing);

  shared.for_each_row_block(
      [&](Range rows, Team& team) { ForwardBlock(shared, rows, team).run(); });
  clear_skipped_steps(problem, Array::kY, shared.team);
  clear_skipped_steps(problem, Array::kTape, shared.team);
}

}  // namespace

template <class T>
void forward(const Problem& problem, const Resources& resources) {
  if (problem.quantized) return run_forward<float, QuantizedWeights>(problem, resources);
  run_forward<T, Weights<T>>(problem, resources);
}

template void forward<float>(const Problem&, const Resources&);
template void forward<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
