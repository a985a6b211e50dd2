// Both forms of the GRU: h' = (1 - update) * candidate + update * h.

#pragma once

#include "cells/activations.h"
#include "cells/spec.h"

namespace jaxrnn {

// What the two forms share: everything after the candidate's recurrent term is known.
struct GruBase {
  enum Gate { kReset, kUpdate, kCandidate };
  // Field 3 is each form's own.
  static constexpr int kPreviousH = 4;

  template <class Unit, class V>
  JAXRNN_INLINE static void blend(Unit& unit, V update, V candidate) {
    const V h = unit.state(kH);
    unit.save(kUpdate, update);
    unit.save(kCandidate, candidate);
    unit.save(kPreviousH, h);
    unit.emit(mul_add(update, h, (V(1) - update) * candidate));
  }

  // Returns the gradient of the candidate's sum.
  template <class Unit>
  JAXRNN_INLINE static auto blend_backward(Unit& unit) {
    using V = typename Unit::Value;
    const V dh = take_dh(unit), update = unit.saved(kUpdate), candidate = unit.saved(kCandidate);
    const V d_candidate = dh * (V(1) - update) * tanh_slope(candidate);
    unit.save(kUpdate, dh * (unit.saved(kPreviousH) - candidate) * sigmoid_slope(update));
    unit.save(kCandidate, d_candidate);
    unit.set(kH, dh * update);
    return d_candidate;
  }
};

// candidate = tanh(a + reset * (hR + candidate_bias)), so one product serves all three gates.
struct Gru : GruBase {
  static constexpr int kRecalled = 3;  // hR + candidate_bias

  static constexpr CellSpec kSpec = {
      .name = "gru",
      .gates = 3,
      .hidden_fields = 4,
      .vectors = {.name = "candidate_bias", .count = 1, .first_gradient_field = kRecalled},
      .stage = {{
          .gates = 3,
          .operand_field = kPreviousH,
          .gradient_fields = {kReset, kUpdate, kRecalled},
      }},
  };

  template <class Unit>
  JAXRNN_INLINE static void forward(Stage<0>, Unit& unit) {
    const auto reset = sigmoid(unit.input(kReset) + unit.product(kReset));
    const auto update = sigmoid(unit.input(kUpdate) + unit.product(kUpdate));
    const auto recalled = unit.product(kCandidate) + unit.vector(0);
    unit.save(kReset, reset);
    unit.save(kRecalled, recalled);
    blend(unit, update, tanh(mul_add(reset, recalled, unit.input(kCandidate))));
  }

  template <class Unit>
  JAXRNN_INLINE static void backward(Stage<0>, Unit& unit) {
    const auto d_candidate = blend_backward(unit), reset = unit.saved(kReset);
    unit.save(kReset, d_candidate * unit.saved(kRecalled) * sigmoid_slope(reset));
    unit.save(kRecalled, d_candidate * reset);
  }
};

// candidate = tanh(a + (reset * h)R), which has to wait for the reset gate: two stages.
struct ClassicGru : GruBase {
  static constexpr int kResetH = 3;  // reset * h
  enum Slot { kResetHSlot = 1, kUpdateSlot };

  static constexpr CellSpec kSpec = {
      .name = "classic_gru",
      .gates = 3,
      .slots = 3,
      .hidden_fields = 4,
      .stages = 2,
      .stage = {{.gates = 2, .operand_field = kPreviousH, .gradient_fields = {kReset, kUpdate}},
                {.first_gate = kCandidate,
                 .operand_slot = kResetHSlot,
                 .operand_field = kResetH,
                 .gradient_fields = {kCandidate}}},
  };

  template <class Unit>
  JAXRNN_INLINE static void forward(Stage<0>, Unit& unit) {
    const auto reset = sigmoid(unit.input(kReset) + unit.product(kReset));
    const auto reset_h = reset * unit.state(kH);
    unit.set(kUpdateSlot, sigmoid(unit.input(kUpdate) + unit.product(kUpdate)));
    unit.set(kResetHSlot, reset_h);
    unit.save(kReset, reset);
    unit.save(kResetH, reset_h);
  }

  template <class Unit>
  JAXRNN_INLINE static void forward(Stage<1>, Unit& unit) {
    blend(unit, unit.kept(kUpdateSlot), tanh(unit.input(kCandidate) + unit.product(kCandidate)));
  }

  template <class Unit>
  JAXRNN_INLINE static void backward(Stage<1>, Unit& unit) {
    blend_backward(unit);
  }

  template <class Unit>
  JAXRNN_INLINE static void backward(Stage<0>, Unit& unit) {
    const auto d_reset_h = unit.product(), reset = unit.saved(kReset);
    unit.save(kReset, d_reset_h * unit.saved(kPreviousH) * sigmoid_slope(reset));
    unit.set(kH, mul_add(d_reset_h, reset, unit.kept(kH)));
  }
};

}  // namespace jaxrnn
