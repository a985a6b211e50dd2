// FWD for a short call, as in streaming: a step or two of a few rows, with unpacked weights.
//
// The engine gives the same bits, but a scan of such calls takes 1.4 to 2 times as long on it at
// K = 32 to 256: it plans first, and its helpers must then fetch the plan. Here a helper is briefed
// before anything else. The opening products, xW and hR for the carry, need only the operands.

#include <optional>

#include "engine/unpacked_weights.h"
#include "passes/cell_pass.h"
#include "passes/passes.h"
#include "passes/row_states.h"
#include "passes/steps.h"
#include "runtime/paths.h"

namespace jaxrnn {
namespace {

template <class T>
class Streaming {
 public:
  Streaming(const Problem& problem, const Workload& workload, const Resources& resources)
      : problem_(problem),
        matrices_(workload.matrices),
        settings_(resources.settings),
        team_(resources.pool, threads_for_short_call<T>(workload, resources)) {
    if (!settings_.record_plans) return;
    note_plan("FWD: threads " + std::to_string(team_.size()) + ", short call; all unpacked");
  }

  void run() {
    const T* h = problem_.in[Array::kH].template as<T>();
    const Products opening = {term(0, h ? problem_.rows : 0, h), input_term(), team_.size(), this};
    team_.for_each({}, opening.items(), opening);

    // xW was a helper's part, so it is fetched first and added up last.
    if (team_.size() > 1) prefetch_range(opening.inputs.sums, problem_.gate_columns() * sizeof(T));
    for (Index i = 0, first = 0; i < problem_.steps; ++i) {
      const Index time = problem_.reverse ? problem_.steps - 1 - i : i;
      if (const Index rows = states_->list(time, problem_.rows, steps_, x_rows_)) {
        run_step(rows, first++ == 0, opening);
      }
    }
    states_->write_carry(problem_.rows);
    Team alone;
    clear_skipped_steps(problem_, Array::kY, alone);
    clear_skipped_steps(problem_, Array::kTape, alone);
  }

 private:
  // xW, or the product of a stage.
  struct Term {
    UnpackedWeights<T> weights;
    Index rows;
    T* sums;  // [rows, prepared_size]
    const T* operands[kMaxShortRowSteps] = {};

    Index blocks() const { return rows > 0 ? weights.blocks() : 0; }
    void add_up(Index row, T* target) const {
      weights.add_up(0, sums + row * weights.prepared_size(), target);
    }
  };

  // The body of a loop. It carries all that a helper reads, which then arrives in one go.
  struct Products {
    Term state;
    Term inputs;
    Index threads;
    // Item 0 does that first. No other item may touch the scratch or the states.
    Streaming* to_set_up = nullptr;
    Index parts = parts_of_blocks(state.blocks() + inputs.blocks(), threads);

    Index items() const { return (state.blocks() + inputs.blocks()) * parts; }
    void operator()(const WorkItem& item) const {
      if (item.index == 0 && to_set_up) to_set_up->set_up();
      const Index past_state = item.index - state.blocks() * parts;
      const Term& term = past_state < 0 ? state : inputs;
      term.weights.multiply_piece(past_state < 0 ? item.index : past_state, parts, term.operands,
                                  term.rows, term.sums);
    }
  };

  Term term(Index matrix, Index rows, const T* first = nullptr) {
    const WeightSource& source = matrices_[matrix];
    Term term = {{source, {round_up(source.units, kLineUnits<T>)}, settings_}, rows, nullptr};
    term.sums = scratch_.take<T>(rows * term.weights.prepared_size());
    for (Index i = 0; first && i < rows; ++i) term.operands[i] = first + i * source.depth;
    return term;
  }

  Term input_term() {
    const Index rows = problem_.rows * problem_.steps, size = rows * problem_.input_size;
    const Data x = problem_.in[Array::kX];
    if (x.dtype == kDTypeOf<T>) return term(problem_.cell->stages, rows, x.as<T>());
    T* converted = scratch_.take<T>(padded_stride<T>(size));
    settings_.kernels<T>().load({x}, 1, size, converted, 0);
    return term(problem_.cell->stages, rows, converted);
  }

  void set_up() {
    pass_.emplace(Pass::kForward, problem_, settings_, scratch_);
    states_.emplace(Pass::kForward, problem_, RowTask<T>{{0, problem_.rows}},
                    pass_->context.slot_stride, pass_->zeros, scratch_);
  }

  void run_step(Index rows, bool is_first, const Products& opening) {
    T* inputs = scratch_.take<T>(2 * rows * stride());
    for (int s = 0; s < problem_.cell->stages; ++s) {
      if (is_first && s == 0) {
        run_stage(0, rows, opening.state, true, opening.inputs, inputs);
        continue;
      }
      Products own = {term(s, rows), term(s, 0), team_.size()};
      const Index slot = problem_.cell->stage[s].operand_slot * pass_->context.slot_stride;
      for (Index i = 0; i < rows; ++i) {
        own.state.operands[i] = s == 0 ? steps_[i].operand : steps_[i].after + slot;
      }
      team_.for_each({}, own.items(), own);
      run_stage(s, rows, own.state, false, opening.inputs, inputs);
    }
  }

  // `state` has a product for each row of the batch, or else for each that takes the step.
  void run_stage(int s, Index rows, const Term& state, bool of_batch, const Term& x,
                 T* inputs) const {
    const T* products[kMaxShortRowSteps];
    for (Index i = 0; i < rows; ++i) {
      T* sums = inputs + (rows + i) * stride();
      products[i] = s > 0 || steps_[i].operand ? sums : pass_->zeros;
      if (products[i] == sums) state.add_up(of_batch ? batch_row(i) : i, sums);
    }
    for (Index i = 0; s == 0 && i < rows; ++i) x.add_up(x_rows_[i], inputs + i * stride());
    pass_->cell.forward[s](pass_->context, {steps_, rows, state.weights.units(0), products, inputs,
                                            stride(), state.weights.gate_stride(0)});
  }

  Index stride() const { return problem_.cell->gates * pass_->context.slot_stride; }

  Index batch_row(Index i) const {
    return problem_.time_major ? x_rows_[i] % problem_.rows : x_rows_[i] / problem_.steps;
  }

  const Problem& problem_;
  const std::vector<WeightSource>& matrices_;
  const Settings& settings_;
  Scratch scratch_;
  Team team_;
  std::optional<CellPass<T>> pass_;
  std::optional<RowStates<T>> states_;
  RowStep<T> steps_[kMaxShortRowSteps];
  Index x_rows_[kMaxShortRowSteps];
};

}  // namespace

template <class T>
void stream(const Problem& problem, const Workload& workload, const Resources& resources) {
  Streaming<T>(problem, workload, resources).run();
}

template void stream<float>(const Problem&, const Workload&, const Resources&);
template void stream<double>(const Problem&, const Workload&, const Resources&);

}  // namespace jaxrnn
