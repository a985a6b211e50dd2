// A matrix, ready to be multiplied many times. Four small classes stand behind this interface.
//
// The columns are cut into slabs. A *slab* holds all gates of some units, side by side, so that one
// product yields all that a pointwise stage needs for them. All classes but int8's sum the same
// blocks of the depth in the same order, and so give the same bits.

#pragma once

#include "engine/plan.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
class Weights {
 public:
  virtual ~Weights() = default;

  Index depth() const { return source_.depth; }
  Index blocks() const { return blocks_; }
  Index slabs() const { return slabs_; }
  Range units(Index slab) const {
    return {slab * slab_units_, smaller(slab_units_, source_.units - slab * slab_units_)};
  }

  // A row of a slab's product needs this much room, and has its gates `gate_stride` apart.
  Index row_stride() const { return row_stride_; }
  Index gate_stride(Index slab) const {
    return tight_ ? source_.units : whole_vectors(units(slab).count);
  }

  // Must be called once for each slab before it is used, if `needs_packing`.
  virtual bool needs_packing() const { return bias_ != nullptr; }
  virtual void pack(Range slabs) const { load_bias(slabs); }

  // Where this is not zero, `multiply` takes rows of this size that `prepare_operands` has written.
  virtual Index prepared_size() const { return 0; }
  // The item's part of that work. Null rows are left out.
  virtual void prepare_operands(const T* const* /*rows*/, Index /*count*/, T* /*target*/,
                                const WorkItem&) const {}

  // Does `product`, which lacks only b and its columns. `spare` has room for `spare_size`.
  virtual void multiply(Index slab, const Product<T>& product, T* spare) const = 0;
  virtual Index spare_size() const { return 0; }

  // Where a product with this slab begins to read, for prefetching. May be null.
  virtual const T* start_of(Index /*slab*/) const { return nullptr; }

 protected:
  Weights(const WeightSource& source, const Blocking& blocking, const Settings& settings)
      : source_(source),
        kernels_(settings.kernels<T>()),
        slab_units_(blocking.slab_units),
        slabs_(ceil_div(source.units, slab_units_)),
        row_stride_(padded_stride<T>(source.gates * slab_units_)),
        blocks_(ceil_div(source.depth, depth_block(settings))),
        tight_(blocking.tight) {}

  Index whole_vectors(Index count) const { return (count + kernels_.lanes - 1) & -kernels_.lanes; }

  Range depths(Index block) const {
    const Range all = {0, source_.depth};
    return blocks_ == 1 ? all : all.part(block, blocks_);
  }

  // Where a gate of a slab begins: among the source's columns, and in an array [slabs, row_stride].
  Index first_column(Index slab, int gate) const {
    return gate * source_.units + units(slab).first;
  }
  Index place(Index slab, int gate) const { return slab * row_stride_ + gate * gate_stride(slab); }

  void reserve_bias(Scratch& scratch) {
    if (source_.bias) bias_ = scratch.take<T>(slabs_ * row_stride_);
  }
  void load_bias(Range slabs) const {
    for (Index slab = slabs.first; bias_ && slab < slabs.end(); ++slab) {
      for (int gate = 0; gate < source_.gates; ++gate) {
        kernels_.load({source_.bias + first_column(slab, gate)}, 1, units(slab).count,
                      bias_ + place(slab, gate), 0);
      }
    }
  }

  // Aims `part` at some gates of `whole`. The first block of the depth starts from the bias or the
  // addend, and each later one from the sum so far.
  void aim(Product<T>& part, const Product<T>& whole, Index slab, Index block, int gate) const {
    part.c = whole.c + gate * gate_stride(slab);
    part.addend = block > 0 ? part.c : bias_ ? bias_ + place(slab, gate) : whole.addend;
    part.addend_stride = block > 0 ? whole.c_stride : bias_ ? 0 : whole.addend_stride;
  }

  const WeightSource source_;
  const Kernels<T>& kernels_;
  const Index slab_units_;
  const Index slabs_;
  const Index row_stride_;
  const Index blocks_;  // of the depth
  const bool tight_;
  T* bias_ = nullptr;  // [slabs, row_stride]
};

}  // namespace jaxrnn
