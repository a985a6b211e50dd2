// Where a pass finds a weight matrix, and how it cuts it into slabs of hidden units.
//
// A *slab* holds the columns of all gates for its units, side by side, so that one product yields
// all that the epilogue needs for them.

#pragma once

#include "passes/plan.h"
#include "runtime/scratch.h"

namespace jaxrnn {

// The right-hand side of a product, [depth, gates * units], as part of an operand of the pass.
struct WeightSource {
  Array array = Array::kKernel;
  Index first_column = 0;
  Index depth = 0;
  Index units = 0;
  int gates = 1;
  bool transposed = false;  // The array holds it as [units, depth].
  Data bias = {};
};

// The matrices as FWD uses them.
inline WeightSource input_source(const Problem& problem) {
  return {.array = Array::kKernel,
          .depth = problem.input_size,
          .units = problem.hidden_size,
          .gates = problem.cell->gates,
          .bias = problem.in[Array::kBias]};
}

inline WeightSource stage_source(const Problem& problem, const StageSpec& stage) {
  return {.array = matrix_of(stage),
          .first_column = stage.first_gate * problem.hidden_size,
          .depth = problem.operand_size(stage),
          .units = problem.units(stage),
          .gates = stage.gates};
}

// Which columns each slab has, and where they go in a row of its product.
template <class T>
class Slabs {
 public:
  Index slabs() const { return slabs_; }
  Range units(Index slab) const {
    return {slab * slab_units_, smaller(slab_units_, source_.units - slab * slab_units_)};
  }
  Index row_stride() const { return row_stride_; }

  // From one gate to the next in a row of the product.
  Index gate_stride(Index slab) const {
    return tight_ ? source_.units : whole_vectors(units(slab).count);
  }

 protected:
  Slabs(const Settings& settings, const WeightSource& source, const Blocking& blocking)
      : source_(source),
        lanes_(settings.kernels<T>().lanes),
        slab_units_(blocking.slab_units),
        slabs_(ceil_div(source.units, slab_units_)),
        row_stride_(padded_stride<T>(source.gates * slab_units_)),
        tight_(blocking.tight) {}

  Index whole_vectors(Index columns) const { return (columns + lanes_ - 1) & -lanes_; }

  // Where a gate of a slab begins: in the array, and in a vector of shape [slabs, row_stride].
  Index first_column(Index slab, int gate) const {
    return source_.first_column + gate * source_.units + units(slab).first;
  }
  Index place(Index slab, int gate) const { return slab * row_stride_ + gate * gate_stride(slab); }

  // Copies the bias of some slabs into a vector of that shape.
  void load_bias(const Kernels<T>& kernels, Range range, T* target) const {
    for (Index slab = range.first; slab < range.end(); ++slab) {
      for (int gate = 0; gate < source_.gates; ++gate) {
        kernels.load({source_.bias + first_column(slab, gate)}, 1, units(slab).count,
                     target + place(slab, gate), 0);
      }
    }
  }

  WeightSource source_;
  Index lanes_;
  Index slab_units_;
  Index slabs_;
  Index row_stride_;
  bool tight_;
};

}  // namespace jaxrnn
