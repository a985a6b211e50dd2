// The order in which a pass goes through time, and what the control array says on the way.

#pragma once

#include "cuda/device.h"

namespace jaxrnn::cuda {

// A `step` counts from the start of the pass, and a time `t` from the start of the sequence.
struct Timeline {
  Timeline(Pass pass, const Groups& groups)
      : control{groups.first.in[Array::kControl], groups.first.rows,
                groups.in_strides[Array::kControl]},
        rows(groups.first.rows),
        steps(groups.first.steps),
        time_major(groups.first.time_major),
        descending(groups.first.reverse == (pass == Pass::kForward)) {
    // A dense layer has no recurrence, so it takes all its rows in one step.
    if (groups.first.cell->stages == 0) {
      rows *= steps;
      steps = 1;
    }
  }

  JAXRNN_INLINE Index time(Index step) const { return descending ? steps - 1 - step : step; }

  // Where time t of the batch's row p.row is: in x or y, and on the tape.
  JAXRNN_INLINE Point in_sequence(Index t, Point p) const {
    return {p.group, time_major ? t * rows + p.row : p.row * steps + t, p.column};
  }
  JAXRNN_INLINE Point on_tape(Index t, Point p) const {
    return {p.group, t * rows + p.row, p.column};
  }

  JAXRNN_INLINE bool runs(Index t, Point p) const { return bits(t, p) & kRun; }

  // Whether the pass crosses an episode boundary just before `step`, or at its end if that is T.
  JAXRNN_INLINE bool resets_before(Index step, Point p) const {
    const Index t = descending ? steps - step : step;
    return t < steps && (bits(t, p) & kReset);
  }

  // Whether x has the tape's rows, in the tape's order, and all of them count.
  bool follows_tape() const { return !control && (time_major || rows <= 1 || steps <= 1); }

  View control;  // [T, N]
  Index rows, steps;
  bool time_major, descending;

 private:
  JAXRNN_INLINE std::uint8_t bits(Index t, Point p) const {
    if (!control) return kRun;
    return control.at<std::uint8_t>({p.group, t, p.row});
  }
};

}  // namespace jaxrnn::cuda
