// FWD for a handful of visits, as in streaming: nothing is packed, and little is set up.
//
// A helper starts late and its sums take time to arrive, so it is briefed before anything else. The
// opening products, xW for every step and hR for the carry, need nothing but the operands.

#include <optional>
#include <span>

#include "passes/context.h"
#include "passes/passes.h"
#include "passes/steps.h"
#include "passes/unpacked.h"
#include "passes/walk.h"

namespace jaxrnn {
namespace {

template <class T>
class ShortForward {
 public:
  ShortForward(const Problem& problem, const Resources& resources)
      : problem_(problem),
        settings_(resources.settings),
        kernels_(settings_.kernels<T>()),
        team_(resources.pool, threads_for_short_call(problem, resources)) {}

  void run() {
    const Products opening = {carry_term(), input_term(), team_.size(), this};
    team_.for_each({}, opening.items(), opening);

    // xW was a helper's part, so it is fetched first and added up last.
    if (team_.size() > 1)
      prefetch_range(opening.inputs.partial, opening.inputs.weights.columns() * sizeof(T));
    for (Range step : std::span(steps_, step_count_)) run_step(step, opening);

    walk_->write_carry();
    Team alone;
    clear_skipped_steps(problem_, Array::kY, alone);
    clear_skipped_steps(problem_, Array::kTape, alone);
  }

 private:
  // xW, or the product of a stage.
  struct Term {
    Unpacked<T> weights = {};
    const T* a[kMaxShortVisits] = {};
    Index rows = 0;
    T* partial = nullptr;  // [rows, partial_size]

    void add_up(Index row, Range units, T* sums) const {
      weights.add_up(partial + row * weights.partial_size(), units, sums);
    }
  };

  // The body of a loop. It carries all that a helper reads, which then arrives in one go.
  struct Products {
    Term state;
    Term inputs;
    Index threads;
    // Item 0 does that first. It is the leader's unless a helper stands in, and no other item may
    // touch the scratch or the walk.
    ShortForward* to_set_up = nullptr;
    Index parts = parts_of_blocks(state.weights.blocks() + inputs.weights.blocks(), threads);

    Index items() const { return (state.weights.blocks() + inputs.weights.blocks()) * parts; }

    void operator()(const Turn& turn) const {
      if (turn.item == 0 && to_set_up) to_set_up->set_up();
      const Index block = turn.item / parts, input_block = block - state.weights.blocks();
      const Term& term = input_block < 0 ? state : inputs;
      term.weights.multiply(input_block < 0 ? block : input_block, turn.item % parts, parts, term.a,
                            term.rows, 0, term.partial);
    }
  };

  Term term_for(const WeightSource& source, Index rows, const T* first = nullptr) {
    Term term = {.weights = {problem_, settings_, source}, .rows = rows};
    term.partial = scratch_.take<T>(rows * term.weights.partial_size());
    for (Index i = 0; first && i < rows; ++i) term.a[i] = first + i * source.depth;
    return term;
  }

  Term carry_term() {
    const T* h = problem_.in[Array::kH].template as<T>();
    return h ? term_for(stage_source(problem_, problem_.cell->stage[0]), problem_.rows, h) : Term{};
  }

  Term input_term() {
    const Index rows = problem_.rows * problem_.steps, size = rows * problem_.input_size;
    Data x = problem_.in[Array::kX];
    if (x.dtype != kDTypeOf<T>) {
      T* converted = scratch_.take<T>(padded_stride<T>(size));
      kernels_.load({x}, 1, size, converted, 0);
      x = Data::of(converted);
    }
    return term_for(input_source(problem_), rows, x.as<T>());
  }

  void set_up() {
    context_ = make_context(problem_, kernels_, scratch_);
    zeros_ = make_zeros(problem_, context_, scratch_);
    walk_.emplace(Pass::kForward, problem_, Leg<T>{{0, problem_.rows}}, context_.slot_stride,
                  zeros_, scratch_);
    for (Index count = 0; walk_->steps_left() > 0;) {
      const Index taken = walk_->advance(visits_ + count, x_rows_ + count);
      if (taken > 0) steps_[step_count_++] = {count, taken};
      count += taken;
    }
  }

  void run_step(Range step, const Products& opening) {
    const CellSpec& cell = *problem_.cell;
    const Index stride = cell.gates * context_.slot_stride;
    T* inputs = scratch_.take<T>(2 * step.count * stride);
    T* sums = inputs + step.count * stride;
    // A dense layer has no stage, but still one epilogue.
    for (int s = 0; s < std::max(cell.stages, 1); ++s) {
      const Range units = {0, problem_.units(cell.stage[s])};
      const T* products[kMaxShortVisits];
      const auto add_up = [&](Index i, const Term& term, Index row) {
        products[i] = operand(s, step.first + i) ? sums + i * stride : zeros_;
        if (products[i] != zeros_) term.add_up(row, units, sums + i * stride);
      };
      if (step.first == 0 && s == 0) {
        for (Index i = 0; i < step.count; ++i) add_up(i, opening.state, batch_row(i));
      } else {
        const Term term = multiply(s, step);
        for (Index i = 0; i < step.count; ++i) add_up(i, term, i);
      }
      for (Index i = 0; s == 0 && i < step.count; ++i) {
        opening.inputs.add_up(x_rows_[step.first + i], units, inputs + i * stride);
      }
      const Tile<T> tile = {.visits = visits_ + step.first,
                            .rows = step.count,
                            .units = units,
                            .products = products,
                            .inputs = inputs,
                            .input_stride = stride,
                            .gate_stride = round_up(units.count, kernels_.lanes)};
      kernels_.cells()[problem_.cell_index].forward[s](context_, tile);
    }
  }

  // The product of any stage but the opening one.
  Term multiply(int s, Range step) {
    if (problem_.cell->stages == 0) return {};
    Term term = term_for(stage_source(problem_, problem_.cell->stage[s]), step.count);
    for (Index i = 0; i < step.count; ++i) term.a[i] = operand(s, step.first + i);
    const Products products = {term, {}, team_.size()};
    team_.for_each({}, products.items(), products);
    return term;
  }

  // What stage s of a visit multiplies, or null for zero.
  const T* operand(int s, Index visit) const {
    if (s == 0) return problem_.cell->stages > 0 ? visits_[visit].link : nullptr;
    return visits_[visit].after + problem_.cell->stage[s].operand_slot * context_.slot_stride;
  }

  Index batch_row(Index visit) const {
    return problem_.time_major ? x_rows_[visit] % problem_.rows : x_rows_[visit] / problem_.steps;
  }

  const Problem& problem_;
  const Settings& settings_;
  const Kernels<T>& kernels_;
  Scratch scratch_;
  Team team_;
  CellContext<T> context_;
  const T* zeros_ = nullptr;
  std::optional<Walk<T>> walk_;
  Visit<T> visits_[kMaxShortVisits];
  Index x_rows_[kMaxShortVisits];
  Range steps_[kMaxShortSteps];  // the visits of each step that has any
  Index step_count_ = 0;
};

}  // namespace

template <class T>
void short_forward(const Problem& problem, const Resources& resources) {
  ShortForward<T>(problem, resources).run();
}

template void short_forward<float>(const Problem&, const Resources&);
template void short_forward<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
