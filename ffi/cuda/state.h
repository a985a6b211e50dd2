// The state of all rows during a pass, or in BWD its gradient.
//
// A thread touches only its own unit of each slot, and products run between launches, so the state
// is updated in place. This relies on a cell reading a slot's `state` before it sets that slot.

#pragma once

#include <algorithm>

#include "cuda/job.h"

namespace jaxrnn::cuda {

template <class T>
struct State {
  View values;  // [N, slots * width]
  Index width;  // the larger of K and P, which is also the width of a step's grid
  int slots;

  View slot(int slot) const { return values.from(0, slot * width); }

  JAXRNN_INLINE T& at(int slot, Point p) const {
    return values.at<T>({p.group, p.row, slot * width + p.column});
  }
  JAXRNN_INLINE void clear(Point p) const {
    for (int slot = 0; slot < slots; ++slot) at(slot, p) = 0;
  }
};

template <class T>
struct LoadCarry {
  Timeline timeline;
  State<T> state;
  View h, c;

  JAXRNN_INLINE void operator()(Point p) const {
    state.clear(p);
    if (timeline.resets_before(0, p)) return;
    if (h && p.column < h.stride) state.at(kH, p) = h.at<T>(p);
    if (c && p.column < c.stride) state.at(kC, p) = c.at<T>(p);
  }
};

template <class T, class Device>
State<T> load_carry(const Job<T, Device>& job) {
  const Index rows = job.timeline.rows;
  const Index width = std::max(job.problem.hidden_size, job.problem.output_size);
  const int slots = job.problem.cell->slots;
  const State<T> state = {job.scratch(rows, slots * width), width, slots};
  if (slots == 0) return state;
  job.launch(rows, width,
             LoadCarry<T>{job.timeline, state, job.operand(Array::kH), job.operand(Array::kC)});
  return state;
}

template <class T, class Device>
void store_carry(const Job<T, Device>& job, const State<T>& state) {
  job.copy(state.slot(kH), job.result(Array::kH), job.timeline.rows, job.problem.output_size);
  job.copy(state.slot(kC), job.result(Array::kC), job.timeline.rows, job.problem.hidden_size);
}

}  // namespace jaxrnn::cuda
