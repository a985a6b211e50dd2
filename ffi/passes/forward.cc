// FWD: from x, the carry and the weights to y, the final carry and, in training, the tape.

#include "passes/panel_weights.h"
#include "passes/passes.h"
#include "passes/quantized_weights.h"
#include "passes/row_block.h"

namespace jaxrnn {
namespace {

template <class T, class W>
class ForwardBlock : RowBlock<T, W> {
  using Base = RowBlock<T, W>;
  using Base::capacity_, Base::problem_, Base::scratch_, Base::shared_, Base::visits_;
  using typename Base::Item, typename Base::Piece;

 public:
  ForwardBlock(const Recurrence<T, W>& shared, const Leg<T>& leg, Team& team)
      : Base(shared, leg, team),
        kernel_(shared.weights.back()),
        x_stride_(padded_stride<T>(problem_.input_size)),
        x_(scratch_.template take<T>(capacity_ * x_stride_)),
        x_pointers_(scratch_.template take<const T*>(capacity_)),
        inputs_(scratch_.template take<T>(kernel_.slabs() * capacity_ * kernel_.row_stride())),
        loaded_(scratch_.template take<T>(leg.rows.count * largest_loaded_size())) {
    for (Index i = 0; i < capacity_; ++i) x_pointers_[i] = x_ + i * x_stride_;
  }

  void run() {
    while (const Index rows = this->next_chunk()) {
      load_x({0, rows});
      if (problem_.cell->stages == 0) {
        run_dense({0, rows});
      } else {
        run_steps({0, rows});
      }
    }
    this->walk_.write_carry();
  }

 private:
  T* inputs(const Piece& piece) const {
    return inputs_ + (piece.slab * capacity_ + piece.rows.first) * kernel_.row_stride();
  }

  Index largest_loaded_size() const {
    Index size = 0;
    for (int s = 0; s < problem_.cell->stages; ++s)
      size = std::max(size, shared_.weights[s].loaded_size());
    return size;
  }

  // The copy of x converts it, and gathers rows that lie far apart.
  void load_x(Range chunk) {
    const Matrix x = this->chunk_of(problem_.in[Array::kX]);
    this->for_each_part(chunk, [&](Range rows) {
      kernel_.load(x.from(rows.first, 0), rows.count, x_ + rows.first * x_stride_, x_stride_);
    });
  }

  // a = xW + b
  void compute_inputs(const Piece& piece, T* target, const T* next) const {
    const Range depth[] = {{0, problem_.input_size}};
    kernel_.multiply(piece.slab, x_pointers_ + piece.rows.first, piece.rows.count, depth, target,
                     piece.bench.spare, *piece.bench.prefetch, next);
  }

  void run_dense(Range chunk) {
    this->for_each_tile(kernel_, chunk, [&](const Piece& piece) {
      this->prefetch_for_epilogue(kernel_, piece);
      compute_inputs(piece, piece.bench.inputs, kernel_.start_of(piece.next_slab));
      finish_tile(0, kernel_, piece, piece.bench.inputs, nullptr);
    });
  }

  void run_steps(Range chunk) {
    // A chunk of one step needs no loop of its own for xW, as each tile can do its part.
    const bool hoisted = !this->has_one_step();
    if (hoisted) {
      this->for_each_tile(kernel_, chunk, [&](const Piece& piece) {
        compute_inputs(piece, inputs(piece), kernel_.start_of(piece.next_slab));
      });
    }
    // Each stage has one phase, or two where its operand must first be quantised or summed in
    // parts.
    const int phases = shared_.weights[0].loaded_size() > 0 ? 2 : 1;
    this->for_each_step(problem_.cell->stages * phases,
                        [this, hoisted, phases](int phase, Range step, const Item& item) {
                          const int s = phases == 2 ? phase / 2 : phase;
                          if (phases == 2 && phase % 2 == 0) return load_states(s, step, item);
                          this->for_each_tile(shared_.weights[s], step, item,
                                              [&](const Piece& piece) {
                                                run_tile(s, piece, step, s == 0 && !hoisted);
                                              });
                        });
  }

  const T* state_for(int s, Index row) const {
    const T* state = s == 0 ? visits_[row].link : visits_[row].after;
    // With a fixed shift, a quantised zero need not stand for zero exactly.
    return state || !problem_.quantized ? state : shared_.zeros;
  }
  Range operand_span(int s) const {
    const StageSpec& stage = problem_.cell->stage[s];
    return {stage.operand_slot * shared_.context.slot_stride, problem_.operand_size(stage)};
  }

  void load_states(int s, Range step, const Item& item) const {
    for (Index i = 0; i < step.count; ++i) item.bench.operands[i] = state_for(s, step.first + i);
    shared_.weights[s].load_states(item.bench.operands, step.count, operand_span(s).first, loaded_,
                                   item.index, item.items);
  }

  void run_tile(int s, const Piece& piece, Range step, bool with_inputs) const {
    const W& weights = shared_.weights[s];
    const Range span = operand_span(s);
    const Index loaded_size = weights.loaded_size();
    const auto operand_of = [&](Index row) -> const T* {
      const T* state = state_for(s, row);
      return state && loaded_size > 0 ? loaded_ + (row - step.first) * loaded_size : state;
    };
    // A projection takes no inputs, and has slabs of its own. A second stage needs them kept.
    const bool projects = problem_.cell->stage[s].projects;
    const bool passing = projects || (with_inputs && problem_.cell->stages == 1);
    T* a = passing ? piece.bench.inputs : inputs(piece);
    if (with_inputs) compute_inputs(piece, a, weights.start_of(piece.slab));

    this->prefetch_for_epilogue(weights, piece);
    if (shared_.plan.overflows_l2 && !shared_.plan.one_strip && !passing) {
      piece.bench.prefetch->add(a, piece.rows.count * kernel_.row_stride() * sizeof(T));
    }
    const W& next = with_inputs ? kernel_ : weights;
    finish_tile(s, weights, piece, a, this->multiply(weights, piece, {&span, 1}, next, operand_of));
  }

  // Runs the epilogue of stage s.
  void finish_tile(int s, const W& weights, const Piece& piece, const T* inputs,
                   const T* const* products) const {
    const Tile<T> tile = {.visits = visits_ + piece.rows.first,
                          .rows = piece.rows.count,
                          .units = weights.units(piece.slab),
                          .products = products,
                          .inputs = inputs,
                          .input_stride = kernel_.row_stride(),
                          .gate_stride = weights.gate_stride(piece.slab)};
    shared_.cell.forward[s](shared_.context, tile);
  }

  const W& kernel_;
  const Index x_stride_;
  T* const x_;  // [capacity, x_stride]
  const T** const x_pointers_;
  T* const inputs_;  // [slabs, capacity, row_stride]
  T* const loaded_;  // [rows, loaded_size]: a state, quantised or turned into partial sums
};

template <class T, class W>
void run_forward(const Problem& problem, const Resources& resources) {
  Recurrence<T, W> shared(Pass::kForward, problem, resources);
  shared.for_each_leg(
      [&](const Leg<T>& leg, Team& team) { ForwardBlock(shared, leg, team).run(); });
  clear_skipped_steps(problem, Array::kY, shared.team);
  clear_skipped_steps(problem, Array::kTape, shared.team);
}

}  // namespace

template <class T>
void forward(const Problem& problem, const Resources& resources) {
  if (problem.quantized) return run_forward<float, QuantizedWeights>(problem, resources);
  if (problem.panel_width == resources.settings.kernels<T>().lanes) {
    note_path(Path::kPanels);
    return run_forward<T, PanelWeights<T>>(problem, resources);
  }
  if (problem.panel_width > 0) {
    note_path(Path::kForeignPanels);
    Scratch scratch;
    return forward<T>(without_panels<T>(problem, scratch), resources);
  }
  if (is_short_call(problem)) return short_forward<T>(problem, resources);
  run_forward<T, Weights<T>>(problem, resources);
}

template void forward<float>(const Problem&, const Resources&);
template void forward<double>(const Problem&, const Resources&);

}  // namespace jaxrnn
