// The time loop's bookkeeping for a block of rows, in either direction, for FWD and BWD alike.
//
// Each step yields a Visit for every row that takes it. Skipping and resetting only move pointers:
// a row that skips keeps pointing at its state, and a row that is reset points at zeros. The batch
// needs no sorting, and the kernels never see a mask. Nothing here reads the state's values, so the
// walk may run ahead of the arithmetic.

#pragma once

#include <algorithm>

#include "core/problem.h"
#include "kernels/kernels.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
class Walk {
 public:
  // `zeros` is a whole state of them.
  Walk(Pass pass, const Problem& problem, Range rows, Index slot_stride, const T* zeros,
       Scratch& scratch)
      : problem_(problem),
        forward_(pass == Pass::kForward),
        descending_(problem.reverse == forward_),
        rows_(rows),
        slot_stride_(slot_stride),
        state_size_(problem.cell->slots * slot_stride),
        zeros_(zeros),
        states_(scratch.take_zeros<T>(2 * rows.count * state_size_)),
        places_(scratch.take<Place>(rows.count)) {
    const bool given = problem.in[Array::kH] || problem.in[Array::kC];
    for (Index i = 0; i < rows.count; ++i) {
      T* state = buffer(i, 0);
      for (StateSlot slot : {kH, kC}) {
        if (const T* initial = carry(problem.in, slot, i)) {
          std::copy_n(initial, size(slot), state + slot * slot_stride);
        }
      }
      places_[i] = {given ? state : zeros, forward_ && problem.in[Array::kH] ? state : nullptr};
    }
  }

  bool done() const { return step_ == problem_.steps; }

  // Writes the visits of the next step and their rows of x, and returns how many there are.
  Index advance(Visit<T>* visits, Index* x_rows) {
    const Index t = descending_ ? problem_.steps - 1 - step_ : step_;
    ++step_;
    Index count = 0;
    for (Index i = 0; i < rows_.count; ++i) {
      // The boundary lies before step t in time, so a descending walk crosses it after the step.
      const std::uint8_t control = problem_.control(t, rows_.first + i);
      if ((control & kReset) && !descending_) places_[i] = {zeros_, nullptr};
      if (control & kRun) {
        x_rows[count] = problem_.sequence_row(t, rows_.first + i);
        visits[count++] = visit(t, i);
      }
      if ((control & kReset) && descending_) places_[i] = {zeros_, nullptr};
    }
    return count;
  }

  // Where row i of the block stands: its state, and the link that a next visit would get.
  struct Place {
    const T* state;
    const T* link;
  };
  const Place& place(Index i) const { return places_[i]; }

  // Row i's part of the carry among `arrays`, or null.
  T* carry(const ByArray<Data>& arrays, StateSlot slot, Index i) const {
    const Data data = arrays[slot == kH ? Array::kH : Array::kC];
    return (data + (rows_.first + i) * size(slot)).template as<T>();
  }

  // Writes the state to those parts of the carry that are wanted as results.
  void write_carry() const {
    for (Index i = 0; i < rows_.count; ++i) {
      for (StateSlot slot : {kH, kC}) {
        if (T* result = carry(problem_.out, slot, i)) {
          std::copy_n(places_[i].state + slot * slot_stride_, size(slot), result);
        }
      }
    }
  }

 private:
  Index size(StateSlot slot) const {
    return slot == kH ? problem_.output_size : problem_.hidden_size;
  }

  // Each row has two states and alternates, since other threads still read the old one.
  T* buffer(Index i, int which) const { return states_ + (which * rows_.count + i) * state_size_; }

  Visit<T> visit(Index t, Index i) {
    const Index n = rows_.first + i, sequence_row = problem_.sequence_row(t, n);
    const Data y = (forward_ ? problem_.out : problem_.in)[Array::kY];
    const Data record = problem_.out[Array::kTape] + problem_.tape_row(t, n) * record_size_;
    Place& place = places_[i];
    const Visit<T> visit = {.before = place.state,
                            .after = buffer(i, place.state == buffer(i, 0)),
                            .record = record.as<T>(),
                            .y = (y + sequence_row * problem_.output_size).address,
                            .link = place.link};
    place = {visit.after, forward_ ? visit.after : visit.record};
    return visit;
  }

  const Problem& problem_;
  const bool forward_;
  const bool descending_;
  const Range rows_;
  const Index slot_stride_;
  const Index state_size_;
  const Index record_size_ = problem_.record_size();
  const T* const zeros_;
  T* const states_;  // [2, rows, slots, slot_stride]
  Place* const places_;
  Index step_ = 0;
};

}  // namespace jaxrnn
