// A product's weights, packed once for all the steps.
//
// The columns are cut into a *part* for each thread that shares the product, and each part into
// *slabs* that stay in L2 while the rows pass by. A slab is depth blocks of panels, in the order of
// use.

#pragma once

#include "engine/resources.h"
#include "program/program.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
class PackedMatrix {
 public:
  PackedMatrix(const Instruction& product, int parts, const Settings& settings, Scratch& scratch)
      : kernels_(settings.kernels<T>()),
        product_(product),
        blocks_(ceil_div(product.count, depth_block(settings))),
        panel_stride_(padded_stride<T>(ceil_div(product.count, blocks_) * kernels_.lanes)) {
    const Index widest = or_else(settings.column_block, cached_columns<T>(product.count, settings));
    Index size = 0;
    for (int part = 0; part < parts; ++part) {
      const Range own = Range{0, product.width}.part(part, parts, kLineUnits<T>);
      // Whole tiles of the GEMM, whether they are two, three or four vectors wide.
      const Index count = ceil_div(own.count, widest), tiles = 12 * kernels_.lanes;
      for (Index i = 0; i < count; ++i) {
        const Range columns = own.part(i, count, widest >= tiles ? tiles : kernels_.lanes);
        if (columns.count == 0) continue;
        slabs_.push_back({part, columns, size});
        size += blocks_ * block_size(slabs_.back());
      }
    }
    data_ = scratch.take<T>(size);
  }

  bool serves(const Instruction& other) const {
    return other.kind == product_.kind && other.array == product_.array &&
           other.position == product_.position;
  }

  // Packs share `index` of `shares`. With as many shares as parts, a share is about a part.
  void pack(const Loop& loop, Index group, Index index, Index shares) const {
    const Matrix source = loop.operands[product_.array].at(group, product_.position);
    const Range share = Range{0, product_.width}.part(index, shares, kLineUnits<T>);
    for (const Slab& slab : slabs_) {
      const Range columns = slab.columns.overlap(share);
      for (Index block = 0; columns.count > 0 && block < blocks_; ++block) {
        pack(source, depths(block), columns, panels(slab, block),
             columns.first - slab.columns.first);
      }
    }
  }

  const T* start() const { return data_; }

  // Does one part of `whole`, which lacks only its weights. `whole.next_b` follows the last slab.
  void multiply(const Product<T>& whole, int part) const {
    for (const Slab& slab : slabs_) {
      if (slab.part != part) continue;
      Product<T> product = whole;
      product.columns = round_up(slab.columns.count, kernels_.lanes);
      product.c += slab.columns.first;
      if (whole.addend) product.addend += slab.columns.first;
      for (Index block = 0; block < blocks_; ++block) {
        product.spans[0] = depths(block);
        product.b = panels(slab, block);
        const bool is_last = &slab == &slabs_.back() && block + 1 == blocks_;
        if (whole.next_b)
          product.next_b = is_last ? whole.next_b : product.b.data + block_size(slab);
        kernels_.multiply(product);
        product.addend = product.c;
        product.addend_stride = product.c_stride;
      }
    }
  }

 private:
  struct Slab {
    int part;
    Range columns;
    Index offset;
  };

  Range depths(Index block) const {
    const Range all = {0, product_.count};
    return blocks_ == 1 ? all : all.part(block, blocks_);
  }
  Index block_size(const Slab& slab) const {
    return ceil_div(slab.columns.count, kernels_.lanes) * panel_stride_;
  }
  Panels<T> panels(const Slab& slab, Index block) const {
    return {data_ + slab.offset + (block > 0 ? block * block_size(slab) : 0), panel_stride_};
  }

  void pack(Matrix source, Range terms, Range columns, Panels<T> target, Index first) const {
    if (product_.kind == Kind::kProduct) {
      return kernels_.pack(source.from(terms.first, columns.first), terms.count, columns.count,
                           target, first);
    }
    const Index lanes = kernels_.lanes;
    for (Index i = 0; i < columns.count; i += lanes) {
      kernels_.transpose(source.from(columns.first + i, terms.first),
                         smaller(lanes, columns.count - i), terms.count,
                         target.data + (first + i) / lanes * target.stride, lanes);
    }
  }

  const Kernels<T>& kernels_;
  const Instruction& product_;
  Index blocks_;
  Index panel_stride_;
  std::vector<Slab> slabs_;
  T* data_;
};

// The matrices of all the products of a step. Products that use the same one share it.
template <class T>
class PackedMatrices {
 public:
  PackedMatrices(const Loop& loop, int parts, const Settings& settings, Scratch& scratch)
      : loop_(loop) {
    for (const Instruction& it : loop.program.sections[kStep]) {
      if (!it.is_product()) continue;
      const auto found = std::ranges::find_if(all_, [&](auto& one) { return one.serves(it); });
      in_order_.push_back(found - all_.begin());
      if (found != all_.end()) continue;
      all_.emplace_back(it, parts, settings, scratch);
      bytes_ += it.count * it.width * sizeof(T);
    }
  }

  void pack(Index group, Team& team) const {
    team.for_each(team.size(), [&](Index share) {
      for (const PackedMatrix<T>& matrix : all_) matrix.pack(loop_, group, share, team.size());
    });
  }

  // That of the step's nth product. After the last comes the first again.
  const PackedMatrix<T>& operator[](std::size_t n) const {
    return all_[in_order_[n < in_order_.size() ? n : 0]];
  }

  Index bytes() const { return bytes_; }

 private:
  const Loop& loop_;
  std::vector<PackedMatrix<T>> all_;
  std::vector<Index> in_order_;
  Index bytes_ = 0;
};

}  // namespace jaxrnn
