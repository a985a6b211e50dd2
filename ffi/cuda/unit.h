// The `unit` that cells/spec.h describes, for one thread: what FWD and BWD have in common.

#pragma once

#include "cuda/state.h"

namespace jaxrnn::cuda {

// What every thread of a step is given.
template <class T>
struct Step {
  template <class Device>
  Step(const Job<T, Device>& job, View y)
      : timeline(job.timeline),
        state(load_carry(job)),
        y(y),
        tape(job.result(Array::kTape)),
        vectors(job.operand(Array::kVectors)),
        hidden_size(job.problem.hidden_size),
        output_size(job.problem.output_size),
        activation(job.problem.activation) {}

  Timeline timeline;
  State<T> state;
  View y, tape, vectors;
  Index hidden_size, output_size;
  Activation activation;
  Index position = 0;  // in the pass
};

template <class Cell>
inline constexpr int kLastStage = Cell::kSpec.stages == 2 ? 1 : 0;

template <class T, class Cell, int kStage>
struct Unit {
  using Value = Number<T>;
  static constexpr bool kIsLast = kStage == kLastStage<Cell>;

  const Step<T>& step;
  const Point p;
  const Index t;

  JAXRNN_INLINE Unit(const Step<T>& step, Point p)
      : step(step), p(p), t(step.timeline.time(step.position)) {}

  // Device code may copy a host constant at compile time, but not refer to it.
  JAXRNN_INLINE static constexpr CellSpec spec() {
    constexpr CellSpec kSpec = Cell::kSpec;
    return kSpec;
  }

  // How many units the stage has. With a projection the grid may be wider.
  JAXRNN_INLINE Index count() const {
    return spec().stage[kStage].projects ? step.output_size : step.hidden_size;
  }
  JAXRNN_INLINE bool runs() const { return step.timeline.runs(t, p); }

  JAXRNN_INLINE const Activation& activation() const { return step.activation; }
  JAXRNN_INLINE Value vector(int i) const {
    return Value(load<T>(step.vectors, {p.group, i, p.column}));
  }

  JAXRNN_INLINE Value state(int slot) const { return Value(step.state.at(slot, p)); }
  JAXRNN_INLINE Value kept(int slot) const { return state(slot); }
  JAXRNN_INLINE void set(int slot, Value value) const { step.state.at(slot, p) = value.v; }

  JAXRNN_INLINE Value saved(int field) const { return Value(in_record(field)); }
  JAXRNN_INLINE void save(int field, Value value) const {
    if (step.tape) in_record(field) = value.v;
  }

 private:
  JAXRNN_INLINE T& in_record(int field) const {
    const Index column = spec().field_offset(field, step.hidden_size, step.output_size) + p.column;
    return step.tape.template at<T>(step.timeline.on_tape(t, {p.group, p.row, column}));
  }
};

}  // namespace jaxrnn::cuda
