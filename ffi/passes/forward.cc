// FWD: from x, the carry and the weights to y, the final carry and, in training, the tape.

#include "passes/passes.h"
#include "passes/quantized_weights.h"
#include "passes/row_block.h"

namespace jaxrnn {
namespace {

template <class T, class W>
class ForwardBlock : RowBlock<T, W> {
  using Base = RowBlock<T, W>;
  using Base::capacity_, Base::problem_, Base::scratch_, Base::shared_, Base::visits_;
  using typename Base::Bench;

 public:
  ForwardBlock(const Recurrence<T, W>& shared, Range rows, Team& team)
      : Base(shared, rows, team),
        kernel_(shared.weights.back()),
        x_stride_(padded_stride<T>(problem_.input_size)),
        x_(scratch_.template take<T>(capacity_ * x_stride_)),
        x_pointers_(scratch_.template take<const T*>(capacity_)),
        inputs_(scratch_.template take<T>(kernel_.slabs() * capacity_ * kernel_.row_stride())),
        staged_(W::kQuantized ? scratch_.template take<T>(rows.count * shared.context.slot_stride)
                              : nullptr) {
    for (Index i = 0; i < capacity_; ++i) x_pointers_[i] = x_ + i * x_stride_;
  }

  void run() {
    while (const Index rows = this->next_chunk()) {
      compute_inputs({0, rows});
      this->for_each_step([&](Range step, Order order) {
        for (int s = 0; s < problem_.cell->stages; ++s) run_stage(s, step, order);
      });
    }
    this->walk_.write_carry();
  }

 private:
  T* inputs(Index slab, Index row) const {
    return inputs_ + (slab * capacity_ + row) * kernel_.row_stride();
  }

  // a = xW + b for the chunk. The copy of x converts it, and gathers rows that lie far apart.
  void compute_inputs(Range chunk) {
    const Matrix x = this->chunk_of(problem_.in[Array::kX]);
    this->for_each_part(chunk, [&](Range rows) {
      kernel_.stage(x.from(rows.first, 0), rows.count, x_ + rows.first * x_stride_, x_stride_);
    });

    const bool dense = problem_.cell->stages == 0;
    this->for_each_tile(kernel_, chunk, Order::kAscending,
                        [&](Index slab, Range rows, const Bench& bench) {
                          const Range depth[] = {{0, problem_.input_size}};
                          if (dense) this->prefetch_for_epilogue(rows, kernel_.units(slab), bench);
                          kernel_.multiply(slab, x_pointers_ + rows.first, rows.count, depth,
                                           inputs(slab, rows.first), bench.spare, *bench.prefetch);
                          if (dense) finish_tile(0, kernel_, slab, rows, nullptr);
                        });
  }

  const T* state_for(int s, Index row) const {
    return s == 0 ? visits_[row].link : visits_[row].after;
  }

  void run_stage(int s, Range step, Order order) {
    const StageSpec& stage = problem_.cell->stage[s];
    const W& weights = shared_.weights[s];
    const Index stride = shared_.context.slot_stride;
    const Range span = {stage.operand_slot * stride, problem_.operand_size(stage)};

    // A float state is multiplied where it lies. A quantised one is converted first, zeros too.
    const auto staged = [=, this](Index row) { return staged_ + (row - step.first) * stride; };
    if constexpr (W::kQuantized) {
      this->for_each_part(step, [&](Range rows) {
        for (Index row = rows.first; row < rows.end(); ++row) {
          const T* state = state_for(s, row) ? state_for(s, row) : shared_.zeros;
          weights.stage({Data::of(state + span.first)}, 1, staged(row), stride);
        }
      });
    }

    this->for_each_tile(
        weights, step, order, [=, this, &weights](Index slab, Range rows, const Bench& bench) {
          const auto operand_of = [&](Index row) {
            return W::kQuantized ? staged(row) : state_for(s, row);
          };
          this->prefetch_for_epilogue(rows, weights.units(slab), bench);
          finish_tile(s, weights, slab, rows,
                      this->multiply(weights, slab, rows, {&span, 1}, bench, operand_of));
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

  const W& kernel_;
  const Index x_stride_;
  T* const x_;  // [capacity, x_stride]
  const T** const x_pointers_;
  T* const inputs_;  // [slabs, capacity, row_stride]
  T* const staged_;  // [rows, slot_stride]: the quantised operand of a stage
};

template <class T, class W>
void run_forward(const Problem& problem, const Resources& resources) {
  Recurrence<T, W> shared(Pass::kForward, problem, resources);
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
