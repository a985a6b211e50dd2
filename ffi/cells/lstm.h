// The LSTM: c' = forget * c + input * candidate, and h' = output * tanh(c').
//
// With peepholes the three gates also see c. With a projection a second stage multiplies h' by it.

#pragma once

#include "cells/activations.h"
#include "cells/spec.h"

namespace jaxrnn {

template <bool kPeephole, bool kProjection>
struct Lstm {
  enum Field {
    kInput,
    kForget,
    kCandidate,
    kOutput,
    kPreviousC,
    kPeepholeGradients,                                 // three fields, with peepholes
    kUnprojected = kPeepholeGradients + 3 * kPeephole,  // with a projection
    kPreviousH = kUnprojected + kProjection,
    kDh,  // with a projection
  };
  enum Peephole { kInputPeephole, kForgetPeephole, kOutputPeephole };
  static constexpr int kUnprojectedSlot = 2;

  static constexpr CellSpec kSpec = {
      .name = kPeephole ? (kProjection ? "lstm_peephole_projection" : "lstm_peephole")
                        : (kProjection ? "lstm_projection" : "lstm"),
      .gates = 4,
      .states = 2,
      .slots = 2 + kProjection,
      .hidden_fields = kPreviousH,
      .output_fields = 1 + kProjection,
      .vectors = kPeephole ? VectorSpec{"peephole", 3, kPeepholeGradients} : VectorSpec{},
      .stages = 1 + kProjection,
      .stage = {{.gates = 4,
                 .operand_field = kPreviousH,
                 .gradient_fields = {kInput, kForget, kCandidate, kOutput}},
                {.projects = kProjection,
                 .operand_slot = kUnprojectedSlot,
                 .operand_field = kUnprojected,
                 .gradient_fields = {kDh}}},
  };

  // sum + peephole * value
  template <class Unit, class V>
  JAXRNN_INLINE static V peek(Unit& unit, Peephole peephole, V value, V sum) {
    return kPeephole ? mul_add(unit.vector(peephole), value, sum) : sum;
  }

  template <class Unit>
  JAXRNN_INLINE static auto sum(Unit& unit, Field gate) {
    return unit.input(gate) + unit.product(gate);
  }

  template <class Unit>
  JAXRNN_INLINE static void forward(Stage<0>, Unit& unit) {
    using V = typename Unit::Value;
    const V previous_c = unit.state(kC);
    const V input = sigmoid(peek(unit, kInputPeephole, previous_c, sum(unit, kInput)));
    const V forget = sigmoid(peek(unit, kForgetPeephole, previous_c, sum(unit, kForget)));
    const V candidate = tanh(sum(unit, kCandidate));
    const V c = mul_add(forget, previous_c, input * candidate);
    const V output = sigmoid(peek(unit, kOutputPeephole, c, sum(unit, kOutput)));
    const V h = output * tanh(c);

    unit.set(kC, c);
    unit.save(kInput, input);
    unit.save(kForget, forget);
    unit.save(kCandidate, candidate);
    unit.save(kOutput, output);
    unit.save(kPreviousC, previous_c);
    for (int i = kPeepholeGradients; i < kUnprojected; ++i) unit.save(i, V(0));
    if constexpr (kProjection) {
      unit.set(kUnprojectedSlot, h);
      unit.save(kUnprojected, h);
    } else {
      unit.save(kPreviousH, unit.state(kH));
      unit.emit(h);
    }
  }

  template <class Unit>
  JAXRNN_INLINE static void forward(Stage<1>, Unit& unit) {
    unit.save(kPreviousH, unit.state(kH));
    unit.save(kDh, typename Unit::Value(0));
    unit.emit(unit.product());
  }

  template <class Unit>
  JAXRNN_INLINE static void backward(Stage<1>, Unit& unit) {
    unit.save(kDh, take_dh(unit));
  }

  template <class Unit>
  JAXRNN_INLINE static void backward(Stage<0>, Unit& unit) {
    using V = typename Unit::Value;
    const V input = unit.saved(kInput), forget = unit.saved(kForget);
    const V candidate = unit.saved(kCandidate), output = unit.saved(kOutput);
    const V previous_c = unit.saved(kPreviousC);
    const V c = mul_add(forget, previous_c, input * candidate), tanh_c = tanh(c);

    const V dh = kProjection ? unit.product() : take_dh(unit);
    const V d_output = dh * tanh_c * sigmoid_slope(output);
    const V dc = peek(unit, kOutputPeephole, d_output,
                      mul_add(dh * output, tanh_slope(tanh_c), unit.state(kC)));
    const V d_input = dc * candidate * sigmoid_slope(input);
    const V d_forget = dc * previous_c * sigmoid_slope(forget);

    unit.set(kC, peek(unit, kInputPeephole, d_input,
                      peek(unit, kForgetPeephole, d_forget, dc * forget)));
    unit.save(kInput, d_input);
    unit.save(kForget, d_forget);
    unit.save(kCandidate, dc * input * tanh_slope(candidate));
    unit.save(kOutput, d_output);
    if constexpr (kPeephole) {
      unit.save(kPeepholeGradients, d_input * previous_c);
      unit.save(kPeepholeGradients + 1, d_forget * previous_c);
      unit.save(kPeepholeGradients + 2, d_output * c);
    }
  }
};

}  // namespace jaxrnn
