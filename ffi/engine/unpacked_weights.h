// Weights that are read as they are stored, for so few rows that packing would not pay.
//
// Reading them is then all the work, and that is fastest in long runs. So threads share them out by
// blocks of the depth. To prepare an operand is to compute each block's *partial sums*, and all
// that is left for `multiply` is to add those up.

#pragma once

#include <numeric>
#include <span>

#include "engine/weights.h"

namespace jaxrnn {

// Into how many parts to cut the columns of each block, so that threads get equal shares, or many.
inline Index parts_of_blocks(Index blocks, Index threads) {
  return threads == 1 || blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads);
}

template <class T>
class UnpackedWeights final : public Weights<T> {
  using Base = Weights<T>;
  using Base::blocks_, Base::kernels_, Base::source_;

 public:
  UnpackedWeights(const WeightSource& source, const Blocking& blocking, const Settings& settings)
      : Base(source, blocking, settings),
        runs_(source.is_joined() ? 1 : source.gates),
        run_size_(runs_ > 1 ? source.units : source.gates * source.units),
        run_stride_(round_up(run_size_, kLineUnits<T>)),
        block_stride_(padded_stride<T>(runs_ * run_stride_)) {}

  Index prepared_size() const override { return blocks_ * block_stride_; }

  void prepare_operands(const T* const* rows, Index count, T* target,
                        const WorkItem& item) const override {
    const Index parts = parts_of_blocks(blocks_, item.count);
    const Range own = Range{0, blocks_ * parts}.part(item.index, item.count);
    for (Index i = own.first; i < own.end(); ++i) multiply_piece(i, parts, rows, count, target);
  }

  // One of blocks * `parts` pieces of that work.
  void multiply_piece(Index piece, Index parts, const T* const* rows, Index count,
                      T* target) const {
    const Index block = parts == 1 ? piece : piece / parts;
    const Range depth = this->depths(block);
    for (const T* row : std::span(rows, count)) {
      if (row) prefetch_range(row + depth.first, depth.count * sizeof(T));
    }
    Range share = {0, runs_ * run_stride_};
    if (parts > 1) share = share.part(piece % parts, parts, kLineUnits<T>);
    for (int run = 0; run < runs_; ++run) {
      const Range columns = share.overlap({run * run_stride_, run_size_});
      if (columns.count == 0) continue;
      const Matrix b = source_.gate[run].from(depth.first, columns.first - run * run_stride_);
      T* sums = target + block * block_stride_ + columns.first;
      kernels_.multiply_unpacked(rows, count, depth, b, columns.count, sums, prepared_size());
    }
  }

  void multiply(Index slab, const Product<T>& product, T*) const override {
    for (Index i = 0; i < product.rows; ++i)
      add_up(slab, product.a[i], product.c + i * product.c_stride);
  }

  void add_up(Index slab, const T* sums, T* c) const {
    const Range units = this->units(slab);
    for (int gate = 0; gate < source_.gates; ++gate) {
      const Index first = gate * (runs_ > 1 ? run_stride_ : source_.units) + units.first;
      kernels_.add_rows(source_.bias + this->first_column(slab, gate), sums + first, blocks_,
                        block_stride_, units.count, c + gate * this->gate_stride(slab));
    }
  }

 private:
  // A row of the matrix lies in one run of memory, or in one for each gate.
  const int runs_;
  const Index run_size_;
  const Index run_stride_;
  const Index block_stride_;
};

}  // namespace jaxrnn
