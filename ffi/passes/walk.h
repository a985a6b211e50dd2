// The time loop's bookkeeping for a block of rows, in either direction, for FWD and BWD alike.
//
// Each step yields a Visit for every row that takes it. Skipping and resetting only move pointers:
// a row that skips keeps pointing at its state, and a row that is reset points at zeros. The batch
// needs no sorting, and the kernels never see a mask. Nothing here reads the state's values, so the
// walk may run ahead of the arithmetic.

#pragma once

#include <algorithm>
#include <vector>

#include "cells/stages.h"
#include "core/problem.h"
#include "kernels/kernels.h"
#include "runtime/scratch.h"

namespace jaxrnn {

// Some rows, and how far they have come. At step 0 they start from the carry.
template <class T>
struct Leg {
  Range rows;
  Index step = 0;
  std::vector<T> states = {};
  std::vector<const T*> links = {};
};

template <class T>
class Walk {
 public:
  // `zeros` is a whole state of them.
  Walk(Pass pass, const Problem& problem, const Leg<T>& leg, Index slot_stride, const T* zeros,
       Scratch& scratch)
      : problem_(problem),
        forward_(pass == Pass::kForward),
        descending_(problem.reverse == forward_),
        rows_(leg.rows),
        step_(leg.step),
        slot_stride_(slot_stride),
        state_size_(problem.cell->slots * slot_stride),
        zeros_(zeros),
        half_size_(rows_.count * state_size_),
        states_(scratch.take_zeros<T>(2 * half_size_)),
        places_(scratch.take<Place>(rows_.count)),
        unwanted_y_(y_ ? nullptr : scratch.take<char>(rows_.count * y_row_bytes_)) {
    step_ == 0 ? start() : resume(leg);
  }

  Index rows() const { return rows_.count; }
  Index steps_left() const { return problem_.steps - step_; }

  // Gives up the second half of the rows. The arithmetic must have caught up with the walk.
  Leg<T> split() {
    const Range kept = rows_.part(0, 2);
    Leg<T> leg = {rows_.part(1, 2), step_};
    for (Index i = kept.count; i < rows_.count; ++i) {
      leg.states.insert(leg.states.end(), places_[i].state, places_[i].state + state_size_);
      leg.links.push_back(places_[i].link);
    }
    rows_ = kept;
    return leg;
  }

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
  void start() {
    const bool given = problem_.in[Array::kH] || problem_.in[Array::kC];
    for (Index i = 0; i < rows_.count; ++i) {
      T* state = buffer(i);
      for (StateSlot slot : {kH, kC}) {
        if (const T* initial = carry(problem_.in, slot, i)) {
          std::copy_n(initial, size(slot), state + slot * slot_stride_);
        }
      }
      places_[i] = {given ? state : zeros_, forward_ && problem_.in[Array::kH] ? state : nullptr};
    }
  }

  void resume(const Leg<T>& leg) {
    std::ranges::copy(leg.states, states_);
    for (Index i = 0; i < rows_.count; ++i) {
      places_[i] = {buffer(i), forward_ && leg.links[i] ? buffer(i) : leg.links[i]};
    }
  }

  Index size(StateSlot slot) const {
    return slot == kH ? problem_.output_size : problem_.hidden_size;
  }

  // Each row has two states and alternates, since other threads still read the old one.
  T* buffer(Index i) const { return states_ + i * state_size_; }

  Visit<T> visit(Index t, Index i) {
    const Index n = rows_.first + i;
    Place& place = places_[i];
    const Visit<T> visit = {
        .before = place.state,
        .after = buffer(i) + (place.state == buffer(i) ? half_size_ : 0),
        .record = tape_ ? tape_ + problem_.tape_row(t, n) * record_size_ : nullptr,
        .y = y_ ? y_.as<char>() + problem_.sequence_row(t, n) * y_row_bytes_
                : unwanted_y_ + i * y_row_bytes_,
        .link = place.link};
    place = {visit.after, forward_ ? visit.after : visit.record};
    return visit;
  }

  const Problem& problem_;
  const bool forward_;
  const bool descending_;
  Range rows_;
  Index step_;
  const Index slot_stride_;
  const Index state_size_;
  const Index record_size_ = problem_.record_size();
  T* const tape_ = problem_.out[Array::kTape].template as<T>();
  const Data y_ = (forward_ ? problem_.out : problem_.in)[Array::kY];
  const Index y_row_bytes_ = problem_.output_size * size_of(problem_.dtype);
  const T* const zeros_;
  const Index half_size_;
  T* const states_;  // [2, rows, slots, slot_stride]
  Place* const places_;
  char* const unwanted_y_;  // [rows]: without y, each step writes over the one before
};

}  // namespace jaxrnn
