// The counterpart of Weights for matrices that arrive in panels, as core/panels.h describes. They
// are read where they lie, a gate at a time. The depth blocks are the same, and so are the bits.

#pragma once

#include <algorithm>
#include <span>

#include "core/panels.h"
#include "passes/slabs.h"

namespace jaxrnn {

template <class T>
class PanelWeights : public Slabs<T> {
 public:
  using Slabs<T>::gate_stride, Slabs<T>::slabs, Slabs<T>::units;

  PanelWeights(const Problem& problem, const Settings& settings, const WeightSource& source,
               const Blocking& blocking, Scratch& scratch)
      : Slabs<T>(settings, source, blocking),
        kernels_(settings.kernels<T>()),
        blocks_(ceil_div(source.depth, depth_block(settings))),
        rows_(panel_rows(source.depth)),
        gate_size_(this->whole_vectors(source.units) * rows_),
        panels_(problem.in[source.array].template as<T>() +
                source.first_column / source.units * gate_size_),
        bias_(source.bias ? scratch.take<T>(slabs() * row_stride_) : nullptr) {}

  Index spare_size() const { return 0; }
  Index loaded_size() const { return 0; }
  void load_states(const T* const*, Index, Index, T*, Index, Index) const {}

  void prepare(Range range) const {
    if (bias_) this->load_bias(kernels_, range, bias_);
  }

  void load(Matrix source, Index rows, T* target, Index stride) const {
    kernels_.load(source, rows, source_.depth, target, stride);
  }

  T* start_of(Index slab, int gate = 0) const {
    return panels_ + gate * gate_size_ + units(slab).first * rows_;
  }

  // Only FWD comes here, and its operands are one span.
  void multiply(Index slab, const T* const* a, Index rows, std::span<const Range> spans, T* c, T*,
                PrefetchQueue& prefetch, const T* next) const {
    if (rows == 0) return;
    // The panels of a single slab follow each other across the gates.
    const int gates_at_once = slabs() == 1 ? source_.gates : 1;
    const Index stride = gate_stride(slab);
    Product<T> product = {.a = a,
                          .rows = rows,
                          .columns = gates_at_once * stride,
                          .c_stride = row_stride_,
                          .prefetch = &prefetch};
    for (int gate = 0; gate < source_.gates; gate += gates_at_once) {
      const T* bias = bias_ ? bias_ + this->place(slab, gate) : nullptr;
      product.c = c + gate * stride;
      for (Index block = 0; block < blocks_; ++block) {
        const Range depth = Range{0, source_.depth}.part(block, blocks_);
        product.spans[0] = {spans[0].first + depth.first, depth.count};
        product.b = {start_of(slab, gate) + depth.first * kernels_.lanes, rows_ * kernels_.lanes};
        product.addend = block > 0 ? product.c : bias;
        product.addend_stride = block > 0 ? row_stride_ : 0;
        if (rows >= kernels_.tile_rows) {
          const bool last = gate + gates_at_once == source_.gates;
          product.next_b = last ? next : start_of(slab, gate + 1) + depth.first * stride;
        }
        kernels_.multiply(product);
      }
    }
  }

 private:
  using Slabs<T>::row_stride_, Slabs<T>::source_;

  const Kernels<T>& kernels_;
  Index blocks_;
  Index rows_;  // of a panel
  Index gate_size_;
  T* panels_;
  T* bias_;  // [slabs, row_stride]
};

// The same problem with plain matrices, for panels that were made for other vectors than ours.
template <class T>
Problem without_panels(Problem problem, Scratch& scratch) {
  const Index width = problem.panel_width;
  const auto unpack = [&](Array array, Index depth, int gates, Index units) {
    const T* panel = problem.in[array].template as<T>();
    if (!panel) return;
    T* matrix = scratch.take<T>(depth * gates * units);
    for (int gate = 0; gate < gates; ++gate) {
      for (Index first = 0; first < units; first += width, panel += panel_rows(depth) * width) {
        for (Index k = 0; k < depth; ++k) {
          std::copy_n(panel + k * width, smaller(width, units - first),
                      matrix + (k * gates + gate) * units + first);
        }
      }
    }
    problem.in[array] = Data::of(matrix);
  };
  unpack(Array::kKernel, problem.input_size, problem.cell->gates, problem.hidden_size);
  unpack(Array::kRecurrent, problem.output_size, problem.cell->gates, problem.hidden_size);
  unpack(Array::kProjection, problem.hidden_size, 1, problem.output_size);
  problem.panel_width = 0;
  return problem;
}

}  // namespace jaxrnn
