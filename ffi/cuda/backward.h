// BWD: for each step and stage, last to first, one pointwise kernel and one transposed product.
// Then dx, as one product over all steps.

#pragma once

#include "cuda/unit.h"

namespace jaxrnn::cuda {

// Brings the state's gradient up to date between two steps: adds the product with which the step
// before has ended, if the row took it, and then crosses any boundary.
template <class T>
struct Settle {
  Step<T> step;
  View products;  // [N, width]

  JAXRNN_INLINE void operator()(Point p) const {
    const Timeline& timeline = step.timeline;
    if (timeline.resets_before(step.position, p)) return step.state.clear(p);
    if (step.position == 0 || p.column >= step.output_size) return;
    if (timeline.runs(timeline.time(step.position - 1), p))
      step.state.at(kH, p) += products.at<T>(p);
  }
};

template <class T, class Cell, int kStage>
struct BackwardUnit : Unit<T, Cell, kStage> {
  using Base = Unit<T, Cell, kStage>;
  using Base::p, Base::step, Base::t;

  const View& products;

  // The last stage's is already in the state, where it has waited out any skipped steps.
  JAXRNN_INLINE Number<T> product() const {
    return Number<T>(Base::kIsLast ? 0 : products.at<T>(p));
  }
  JAXRNN_INLINE Number<T> dy() const {
    return Number<T>(load<T>(step.y, step.timeline.in_sequence(t, p)));
  }
};

template <class T, class Cell, int kStage>
struct BackwardStage {
  Settle<T> settle;
  // [N, gates * units]: the stage's gate gradients side by side, as they need not be on the tape.
  View gradients;

  JAXRNN_INLINE void operator()(Point p) const {
    using Thread = BackwardUnit<T, Cell, kStage>;
    constexpr CellSpec kSpec = Thread::spec();
    Thread unit{{settle.step, p}, settle.products};
    if constexpr (Thread::kIsLast && kSpec.stages > 0) settle(p);
    if (p.column >= unit.count()) return;
    if (unit.runs()) Cell::backward(Stage<kStage>(), unit);
    if constexpr (kSpec.stages > 0) {
      for (int gate = 0; gate < kSpec.stage[kStage].gates; ++gate) {
        gradients.at<T>({p.group, p.row, gate * unit.count() + p.column}) =
            unit.saved(kSpec.stage[kStage].gradient_fields[gate]).v;
      }
    }
  }
};

template <class Cell, class T, class Device>
void run_steps_backward(const Job<T, Device>& job) {
  constexpr int kStages = Cell::kSpec.stages;
  const Problem& problem = job.problem;
  const Index rows = job.timeline.rows;
  Step<T> step(job, job.operand(Array::kY));
  const Index width = step.state.width, widest = std::max(problem.gate_columns(), width);
  const View gradients = kStages > 0 ? job.scratch(rows, widest) : View();
  const View products = kStages > 0 ? job.scratch(rows, width) : View();

  Product transposed[kMaxStages] = {};
  for (int s = 0; s < kStages; ++s) {
    const StageSpec& stage = Cell::kSpec.stage[s];
    const Index size = problem.operand_size(stage), depth = stage.gates * problem.units(stage);
    const View weights = job.widened(job.stage_operand(stage), size, depth);
    transposed[s] = {rows, size, depth, {gradients}, {weights, /*transposed=*/true}};
  }

  for (; step.position < job.timeline.steps; ++step.position) {
    if constexpr (kStages == 2) {
      job.launch(rows, width, BackwardStage<T, Cell, 1>{{step, products}, gradients});
      job.multiply(transposed[1], products);
    }
    job.launch(rows, width, BackwardStage<T, Cell, 0>{{step, products}, gradients});
    if constexpr (kStages > 0) job.multiply(transposed[0], products);
  }
  if constexpr (kStages > 0) job.launch(rows, width, Settle<T>{step, products});
  store_carry(job, step.state);
}

template <class T, class Device>
void input_gradient(const Job<T, Device>& job) {
  const Index rows = job.all_rows(), size = job.problem.input_size;
  const Index depth = job.problem.gate_columns();
  const View kernel = job.widened(job.operand(Array::kKernel), size, depth);
  const Product product = {
      rows, size, depth, {job.result(Array::kTape)}, {kernel, /*transposed=*/true}};
  const View dx = job.result(Array::kX);
  if (job.timeline.follows_tape()) return job.multiply(product, dx);
  const View in_tape_order = job.scratch(rows, size);
  job.multiply(product, in_tape_order);
  job.launch(rows, size, Reorder<T, false>{job.timeline, in_tape_order, dx});
}

template <class Cell, class T, class Device>
void backward(const Job<T, Device>& job) {
  // BWD works on the tape in place. XLA hands it one buffer for both, unless told otherwise.
  const View old_tape = job.operand(Array::kTape), tape = job.result(Array::kTape);
  if (old_tape.data.address != tape.data.address) {
    job.copy(old_tape, tape, job.all_rows(), tape.stride);
  }
  run_steps_backward<Cell>(job);
  if (job.result(Array::kX)) input_gradient(job);
}

}  // namespace jaxrnn::cuda
