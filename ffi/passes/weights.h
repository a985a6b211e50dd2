// A weight matrix as a recurrence uses it. Each slab is packed as depth blocks of panels, in the
// order of use.

#pragma once

#include <algorithm>
#include <span>

#include "kernels/kernels.h"
#include "passes/plan.h"
#include "passes/slabs.h"
#include "passes/unpacked.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
class Weights : public Slabs<T> {
 public:
  using Slabs<T>::gate_stride, Slabs<T>::slabs, Slabs<T>::units;

  Weights(const Problem& problem, const Settings& settings, const WeightSource& source,
          const Blocking& blocking, Scratch& scratch)
      : Slabs<T>(settings, source, blocking),
        kernels_(settings.kernels<T>()),
        matrix_{problem.in[source.array], problem.columns_of(source.array)},
        packing_(blocking.packing),
        blocks_(ceil_div(source.depth, depth_block(settings))),
        panel_stride_(padded_stride<T>(ceil_div(source.depth, blocks_) * kernels_.lanes)),
        block_size_(source.gates * blocking.slab_units / kernels_.lanes * panel_stride_) {
    if (packing_ == Packing::kAhead) packed_ = scratch.take<T>(slabs() * blocks_ * block_size_);
    if (packing_ == Packing::kOnUse && !tight_ &&
        source.gates * blocking.slab_units > 2 * cached_columns<T>(source.depth, settings))
      gates_at_once_ = 1;
    if (packing_ == Packing::kNever) unpacked_ = {problem, settings, source};
    if (source.bias) bias_ = scratch.take<T>(slabs() * row_stride_);
  }

  // The size of the buffer that `multiply` needs for itself.
  Index spare_size() const {
    return packing_ == Packing::kOnUse ? block_size_ / source_.gates * gates_at_once_ : 0;
  }

  // Must be called once for each slab, before it is used.
  void prepare(Range range) const {
    if (range.count == 0) return;
    for (Index block = 0; packed_ && block < blocks_; ++block) {
      pack(range, block, {0, source_.gates}, packed(range.first, block));
    }
    if (bias_) this->load_bias(kernels_, range, bias_);
  }

  // Brings rows into the form that `multiply` takes.
  void load(Matrix source, Index rows, T* target, Index stride) const {
    kernels_.load(source, rows, source_.depth, target, stride);
  }

  // Packed weights take a state as it is, and this is zero. Unpacked ones turn it into this many
  // partial sums, in a phase of their own.
  Index loaded_size() const { return unpacked_.partial_size(); }

  // One of `items` of that phase. Null rows are left out.
  void load_states(const T* const* states, Index rows, Index first, T* target, Index item,
                   Index items) const {
    const Index parts = parts_of_blocks(unpacked_.blocks(), items);
    const Range own = Range{0, unpacked_.blocks() * parts}.part(item, items);
    for (Index piece = own.first; piece < own.end(); ++piece) {
      unpacked_.multiply(piece / parts, piece % parts, parts, states, rows, first, target);
    }
  }

  // Where a product with this slab begins to read, if it is packed.
  const T* start_of(Index slab) const { return packed_ ? packed(slab, 0) : nullptr; }

  // c = bias + a * slab. Of each row of a, the `spans` together make up the depth. `next` is the
  // start of the slab that follows, to be prefetched.
  void multiply(Index slab, const T* const* a, Index rows, std::span<const Range> spans, T* c,
                T* spare, PrefetchQueue& prefetch, const T* next) const {
    if (rows == 0) return;
    const T* bias = bias_ ? bias_ + place(slab, 0) : nullptr;
    if (packing_ == Packing::kNever) {
      for (Index i = 0; i < rows; ++i) unpacked_.add_up(a[i], units(slab), c + i * row_stride_);
      return;
    }

    const Index stride = gate_stride(slab);
    Product<T> product = {.a = a, .rows = rows, .c_stride = row_stride_, .prefetch = &prefetch};
    for (Index block = 0; block < blocks_; ++block) {
      select_spans(spans, depths(block), product);
      if (packed_ && rows >= kernels_.tile_rows)
        product.next_b = block + 1 < blocks_ ? packed(slab, block + 1) : next;
      for (int gate = 0; gate < source_.gates; gate += gates_at_once_) {
        if (!packed_) pack({slab, 1}, block, {gate, gates_at_once_}, spare);
        product.b = {packed_ ? packed(slab, block) : spare, panel_stride_};
        product.columns = this->whole_vectors(gates_at_once_ * stride);
        product.c = c + gate * stride;
        product.addend = block > 0 ? product.c : bias ? bias + gate * stride : nullptr;
        product.addend_stride = block > 0 ? row_stride_ : 0;
        kernels_.multiply(product);
      }
    }
  }

 private:
  using Slabs<T>::first_column, Slabs<T>::tight_, Slabs<T>::place;
  using Slabs<T>::row_stride_, Slabs<T>::source_;

  Range depths(Index block) const {
    const Range all = {0, source_.depth};
    return blocks_ == 1 ? all : all.part(block, blocks_);
  }
  T* packed(Index slab, Index block) const {
    return packed_ + (slab * blocks_ + block) * block_size_;
  }

  // Packs one block of each of the slabs. `target` is that of the first.
  void pack(Range range, Index block, Range gates, T* target) const {
    const auto [top, depth] = depths(block);
    const Index width = kernels_.lanes;
    const Index slab_size = blocks_ * block_size_;
    if (source_.transposed) {
      for (Index i = 0; i < range.count; ++i) {
        const Matrix source =
            matrix_.from(units(range.first + i).first, source_.first_column + top);
        const Index count = units(range.first + i).count;
        for (Index first = 0; first < count; first += width) {
          kernels_.transpose(source.from(first, 0), smaller(width, count - first), depth,
                             target + i * slab_size + first / width * panel_stride_, width);
        }
      }
      return;
    }
    if (tight_) {
      return kernels_.pack(matrix_.from(top, source_.first_column), depth,
                           source_.gates * source_.units, {target, panel_stride_}, 0);
    }
    // A few rows at a time across all the slabs, so that the source is read in long runs.
    const Index run = range.count > 1 ? 8 : depth;
    for (Index k = 0; k < depth; k += run) {
      for (int gate = gates.first; gate < gates.end(); ++gate) {
        for (Index slab = range.first; slab < range.end(); ++slab) {
          const Panels<T> panels = {target + (slab - range.first) * slab_size + k * width,
                                    panel_stride_};
          kernels_.pack(matrix_.from(top + k, first_column(slab, gate)), smaller(run, depth - k),
                        units(slab).count, panels, (gate - gates.first) * gate_stride(slab));
        }
      }
    }
  }

  // Gives the product the parts of `spans` that fall into one block of the depth.
  static void select_spans(std::span<const Range> spans, Range block, Product<T>& product) {
    product.span_count = 0;
    Index start = 0;
    for (const Range& span : spans) {
      const Range both = block.overlap({start, span.count});
      if (both.count > 0)
        product.spans[product.span_count++] = {span.first + both.first - start, both.count};
      start += span.count;
    }
  }

  const Kernels<T>& kernels_;
  Matrix matrix_;
  Packing packing_;
  Index blocks_;
  Index panel_stride_;
  Index block_size_;
  int gates_at_once_ = source_.gates;  // One, where a block packed on use would not stay in L2.
  Unpacked<T> unpacked_;
  T* packed_ = nullptr;  // [slabs, blocks, block_size]
  T* bias_ = nullptr;    // [slabs, row_stride]
};

}  // namespace jaxrnn
