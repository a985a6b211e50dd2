// Weights that arrive in panels, as base/panels.h describes. They are read where they lie, a gate
// at a time.

#pragma once

#include <algorithm>

#include "base/panels.h"
#include "engine/weights.h"

namespace jaxrnn {

template <class T>
class PanelWeights : public Weights<T> {
  using Base = Weights<T>;
  using Base::blocks_, Base::kernels_, Base::source_;

 public:
  PanelWeights(const WeightSource& source, const Blocking& blocking, const Settings& settings,
               Scratch& scratch)
      : Base(source, blocking, settings), rows_(panel_rows(source.depth)) {
    this->reserve_bias(scratch);
  }

  const T* start_of(Index slab) const override { return panels(slab, 0); }

  // The operands are one span, as in FWD.
  void multiply(Index slab, const Product<T>& whole, T*) const override {
    // The panels of a single slab follow each other across the gates.
    const int gates_at_once = this->slabs() == 1 ? source_.gates : 1;
    const Index stride = this->gate_stride(slab);
    Product<T> product = whole;
    product.columns = gates_at_once * stride;
    for (int gate = 0; gate < source_.gates; gate += gates_at_once) {
      const bool is_last = gate + gates_at_once == source_.gates;
      for (Index block = 0; block < blocks_; ++block) {
        const Range depth = this->depths(block);
        const T* next = is_last ? whole.next_b : panels(slab, gate + 1);
        const bool prefetches = next && whole.rows >= kernels_.strip_rows;
        product.next_b = prefetches ? next + depth.first * stride : nullptr;
        product.spans[0] = depth;
        product.b = {panels(slab, gate) + depth.first * kernels_.lanes, rows_ * kernels_.lanes};
        this->aim(product, whole, slab, block, gate);
        kernels_.multiply(product);
      }
    }
  }

 private:
  T* panels(Index slab, int gate) const {
    return source_.gate[gate].data.template as<T>() + this->units(slab).first * rows_;
  }

  const Index rows_;  // of a panel
};

// Copies panels that were made for other vectors than ours into plain matrices.
template <class T>
void unpack_panels(WeightSource& source, Scratch& scratch) {
  const Index depth = source.depth, units = source.units;
  for (int gate = 0; gate < source.gates; ++gate) {
    const Index width = source.gate[gate].stride;
    const T* panel = source.gate[gate].data.as<T>();
    T* matrix = scratch.take<T>(depth * units);
    for (Index first = 0; first < units; first += width, panel += panel_rows(depth) * width) {
      for (Index k = 0; k < depth; ++k) {
        std::copy_n(panel + k * width, smaller(width, units - first), matrix + k * units + first);
      }
    }
    source.gate[gate] = {Data::of(matrix), units};
  }
  source.layout = Layout::kRows;
}

}  // namespace jaxrnn
