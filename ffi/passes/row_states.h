// The states of a block of rows, or in BWD their gradients, and which of them each step takes.
//
// Skipping and resetting only move pointers: a row that skips keeps pointing at its state, and a
// row that is reset points at zeros. The batch needs no sorting, and the kernels never see a mask.
// Nothing here reads the states' values, so the listing may run ahead of the arithmetic.

#pragma once

#include <algorithm>
#include <span>

#include "cells/stages.h"
#include "engine/engine.h"
#include "passes/problem.h"

namespace jaxrnn {

template <class T>
class RowStates {
 public:
  // `zeros` is a whole state of them.
  RowStates(Pass pass, const Problem& problem, const RowTask<T>& task, Index slot_stride,
            const T* zeros, Scratch& scratch)
      : problem_(problem),
        forward_(pass == Pass::kForward),
        descending_(problem.reverse == forward_),
        first_row_(task.rows.first),
        slot_stride_(slot_stride),
        state_size_(problem.cell->slots * slot_stride),
        zeros_(zeros),
        half_size_(task.rows.count * state_size_),
        states_(scratch.take_zeros<T>(2 * half_size_)),
        places_(scratch.take<Place>(task.rows.count)),
        unwanted_y_(y_ ? nullptr : scratch.take<char>(task.rows.count * y_row_bytes_)) {
    task.step == 0 ? start(task.rows.count) : resume(task);
  }

  // Lists those of the first `rows` that take step t, with their rows of x, and counts them.
  Index list(Index t, Index rows, RowStep<T>* steps, Index* x_rows) {
    Index count = 0;
    for (Index i = 0; i < rows; ++i) {
      // The boundary lies before step t in time, so going down in time crosses it after the step.
      const std::uint8_t control = problem_.control(t, first_row_ + i);
      if ((control & kReset) && !descending_) places_[i] = {zeros_, nullptr};
      if (control & kRun) {
        x_rows[count] = problem_.sequence_row(t, first_row_ + i);
        steps[count++] = take_step(t, i);
      }
      if ((control & kReset) && descending_) places_[i] = {zeros_, nullptr};
    }
    return count;
  }

  // The arithmetic must have caught up with the listing.
  void save(RowTask<T>& task) const {
    for (const Place& place :
         std::span(places_ + (task.rows.first - first_row_), task.rows.count)) {
      task.states.insert(task.states.end(), place.state, place.state + state_size_);
      task.operands.push_back(place.operand);
    }
  }

  // What the next step of row i would multiply.
  const T* operand(Index i) const { return places_[i].operand; }

  // Row i's part of the carry among `arrays`, or null.
  T* carry(const ByArray<Data>& arrays, StateSlot slot, Index i) const {
    const Data data = arrays[slot == kH ? Array::kH : Array::kC];
    return (data + (first_row_ + i) * size(slot)).template as<T>();
  }

  // Writes the states to those parts of the carry that are wanted as results.
  void write_carry(Index rows) const {
    for (Index i = 0; i < rows; ++i) {
      for (StateSlot slot : {kH, kC}) {
        if (T* result = carry(problem_.out, slot, i)) {
          std::copy_n(places_[i].state + slot * slot_stride_, size(slot), result);
        }
      }
    }
  }

 private:
  struct Place {
    const T* state;
    const T* operand;
  };

  void start(Index rows) {
    const bool given = problem_.in[Array::kH] || problem_.in[Array::kC];
    for (Index i = 0; i < rows; ++i) {
      T* state = buffer(i);
      for (StateSlot slot : {kH, kC}) {
        if (const T* initial = carry(problem_.in, slot, i)) {
          std::copy_n(initial, size(slot), state + slot * slot_stride_);
        }
      }
      places_[i] = {given ? state : zeros_, forward_ && problem_.in[Array::kH] ? state : nullptr};
    }
  }

  void resume(const RowTask<T>& task) {
    std::ranges::copy(task.states, states_);
    for (Index i = 0; i < task.rows.count; ++i) {
      places_[i] = {buffer(i), forward_ && task.operands[i] ? buffer(i) : task.operands[i]};
    }
  }

  Index size(StateSlot slot) const {
    return slot == kH ? problem_.output_size : problem_.hidden_size;
  }

  // Each row has two states and alternates, since other threads still read the old one.
  T* buffer(Index i) const { return states_ + i * state_size_; }

  RowStep<T> take_step(Index t, Index i) {
    const Index n = first_row_ + i;
    Place& place = places_[i];
    const RowStep<T> step = {
        .before = place.state,
        .after = buffer(i) + (place.state == buffer(i) ? half_size_ : 0),
        .record = tape_ ? tape_ + problem_.tape_row(t, n) * record_size_ : nullptr,
        .y = y_ ? y_.as<char>() + problem_.sequence_row(t, n) * y_row_bytes_
                : unwanted_y_ + i * y_row_bytes_,
        .operand = place.operand};
    place = {step.after, forward_ ? step.after : step.record};
    return step;
  }

  const Problem& problem_;
  const bool forward_;
  const bool descending_;
  const Index first_row_;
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
