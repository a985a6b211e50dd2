// FWD: xW as one product over all steps. Then for each step and stage, one product and one
// pointwise kernel.
//
// Products run over all rows. A row that skips the step ignores its own, and rows never mix, so
// whatever x holds there goes no further.

#pragma once

#include <vector>

#include "cuda/unit.h"
#include "cuda/weights.h"

namespace jaxrnn::cuda {

template <class T>
struct Terms {
  Sums<T> inputs;  // xW, with the rows of x
  View bias;
  Sums<T> products;  // the stage's
};

template <class T, class Cell, int kStage>
struct ForwardUnit : Unit<T, Cell, kStage> {
  using Base = Unit<T, Cell, kStage>;
  using Base::p, Base::step, Base::t;
  static constexpr int kFirstGate = Cell::kSpec.stage[kStage].first_gate;

  const Terms<T>& terms;

  JAXRNN_INLINE Number<T> input(int gate) const {
    const Index column = gate * step.hidden_size + p.column;
    return Number<T>(terms.inputs[step.timeline.in_sequence(t, {p.group, p.row, column})] +
                     load<T>(terms.bias, {p.group, 0, column}));
  }
  JAXRNN_INLINE Number<T> product(int gate = kFirstGate) const {
    const Index column = (gate - kFirstGate) * this->count() + p.column;
    return Number<T>(terms.products[{p.group, p.row, column}]);
  }
  JAXRNN_INLINE void emit(Number<T> h) const {
    if constexpr (Base::spec().states > 0) this->set(kH, h);
    if (step.y) store(step.y, step.timeline.in_sequence(t, p), h.v);
  }

  // y and the tape are zero at a step that is not taken.
  JAXRNN_INLINE void skip() const {
    constexpr CellSpec kSpec = Base::spec();
    if (step.y && p.column < step.output_size) store<T>(step.y, step.timeline.in_sequence(t, p), 0);
    for (int field = 0; field < kSpec.hidden_fields + kSpec.output_fields; ++field) {
      const Index size = field < kSpec.hidden_fields ? step.hidden_size : step.output_size;
      if (p.column < size) this->save(field, Number<T>(0));
    }
  }
};

template <class T, class Cell, int kStage>
struct ForwardStage {
  Step<T> step;
  Terms<T> terms;

  JAXRNN_INLINE void operator()(Point p) const {
    using Thread = ForwardUnit<T, Cell, kStage>;
    Thread unit{{step, p}, terms};
    const bool runs = unit.runs();
    if (runs && p.column < unit.count()) Cell::forward(Stage<kStage>(), unit);
    if constexpr (Thread::kIsLast) {
      if (!runs) unit.skip();
      if (step.timeline.resets_before(step.position + 1, p)) step.state.clear(p);
    }
  }
};

template <class Cell, class T, class Device>
void forward(const Job<T, Device>& job) {
  constexpr int kStages = Cell::kSpec.stages;
  const Problem& problem = job.problem;
  const Index rows = job.timeline.rows;
  Step<T> step(job, job.result(Array::kY));

  const Weights<T, Device> kernel(
      job, {Array::kKernel, problem.input_size, problem.hidden_size, 0, Cell::kSpec.gates},
      job.all_rows());
  const View x = job.widened(job.operand(Array::kX), job.all_rows(), problem.input_size);
  Terms<T> terms = {kernel.multiply(x), job.operand(Array::kBias), {}};

  std::vector<Weights<T, Device>> weights;
  for (int s = 0; s < kStages; ++s) {
    const StageSpec& stage = Cell::kSpec.stage[s];
    const WeightSource source = {matrix_of(stage), problem.operand_size(stage),
                                 problem.units(stage), stage.first_gate, stage.gates};
    weights.emplace_back(job, source, rows);
  }
  const auto multiply = [&](int s) {
    terms.products = weights[s].multiply(step.state.slot(Cell::kSpec.stage[s].operand_slot));
  };

  for (; step.position < job.timeline.steps; ++step.position) {
    if (kStages > 0) multiply(0);
    job.launch(rows, step.state.width, ForwardStage<T, Cell, 0>{step, terms});
    if constexpr (kStages == 2) {
      multiply(1);
      job.launch(rows, step.state.width, ForwardStage<T, Cell, 1>{step, terms});
    }
  }
  store_carry(job, step.state);
}

}  // namespace jaxrnn::cuda
