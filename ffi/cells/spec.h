// How a cell describes itself to the passes.
//
// A step begins with a = xW + b, which the passes compute for all cells. Then come one or two
// *stages*, each a matrix product and a pointwise epilogue. A cell is a struct with a `kSpec` and,
// for each stage, the two epilogues
//
//   template <class Unit> static void forward(Stage<s>, Unit& unit);
//   template <class Unit> static void backward(Stage<s>, Unit& unit);
//
// `unit` stands for one hidden unit of one row, or a vector of them. It offers:
//
//   input(gate)        a, in FWD
//   product(gate)      FWD: this stage's product. BWD: product(), the gradient of the *next*
//                      product's operand, which is what this stage computed going forward.
//   vector(i)          one of the cell's own weight vectors; zero if the layer has none
//   state(slot)        the state before the step; in BWD, its gradient from the step after
//   set(slot, v)       the state after the step, or a value for the other stage
//   kept(slot)         what the other stage of this step has set
//   emit(h)            FWD: sets the output of the step, which is also the state's slot kH
//   dy()               BWD: the gradient of that output
//   save(field, v)     writes the step's record on the tape, and saved(field) reads it
//   activation()       the layer's option
//
// BWD must leave the gradient of each gate's `a` in the record's field of the same number. A cell
// must read a slot's `state` before it sets that slot, since CUDA updates the state in place.

#pragma once

#include "base/types.h"

namespace jaxrnn {

template <int kIndex>
struct Stage {};

// The first slots of the state, which make up the carry. A cell may add more of its own.
enum StateSlot { kH, kC };

struct Activation {
  enum Kind { kIdentity, kTanh, kSigmoid, kRelu };
  Kind kind = kIdentity;
  double negative_slope = 0;
};

inline constexpr int kMaxStages = 2;

struct StageSpec {
  // The weights are columns of the recurrent kernel, or else the projection.
  int first_gate = 0;
  int gates = 1;
  bool projects = false;
  // What they multiply: stage 0 takes the previous h; stage 1 takes a slot that stage 0 has set.
  int operand_slot = kH;
  // For UPD: the field that holds the operand and, after BWD, the gradient of each gate's product.
  int operand_field = 0;
  int gradient_fields[kMaxGates] = {};
};

// Weights with one value for each hidden unit.
struct VectorSpec {
  const char* name = "";
  int count = 0;
  int first_gradient_field = 0;  // UPD sums `count` fields from this one on.
};

struct CellSpec {
  const char* name = "";
  int gates = 1;
  int states = 1;  // slots in the carry
  int slots = 1;   // slots in all
  // A record has first the fields of K values, then those of P.
  int hidden_fields = 0;
  int output_fields = 1;
  VectorSpec vectors = {};
  int stages = 1;
  StageSpec stage[kMaxStages] = {};

  JAXRNN_INLINE constexpr bool projects() const { return stage[0].projects || stage[1].projects; }

  JAXRNN_INLINE constexpr Index field_offset(int field, Index hidden, Index output) const {
    if (field <= hidden_fields) return field * hidden;
    return hidden_fields * hidden + (field - hidden_fields) * output;
  }
};

// The gradient of a step's h, from its three sources: y, the next step's product, and the part that
// bypasses the product. That part starts again from zero; a cell that has one sets it afterwards.
template <class Unit>
JAXRNN_INLINE auto take_dh(Unit& unit) {
  const auto dh = unit.dy() + unit.state(kH) + unit.product();
  unit.set(kH, typename Unit::Value(0));
  return dh;
}

}  // namespace jaxrnn
