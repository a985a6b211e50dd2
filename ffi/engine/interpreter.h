// The time loop: takes a block of rows through all the steps of a program.
//
// Products run on the whole block, so that each weight is read once. The instructions between them
// run on a *tile* of a few rows at a time, each as one vector loop, so that their values stay in L1
// and choosing an instruction costs little beside running it.

#pragma once

#include <bit>

#include "engine/loop_plan.h"
#include "engine/packed_matrix.h"
#include "engine/weight_sums.h"

namespace jaxrnn {

template <class T>
class Interpreter {
 public:
  // `team` shares the products' columns, if the plan says so.
  Interpreter(const Loop& loop, const LoopPlan& plan, const Settings& settings,
              const PackedMatrices<T>& matrices, const WeightSums<T>& sums, Team& team)
      : loop_(loop),
        plan_(plan),
        kernels_(settings.kernels<T>()),
        operations_(kernels_.operations()),
        matrices_(matrices),
        sums_(sums),
        team_(team),
        queue_(*scratch_.take<PrefetchQueue>(1)),
        operand_rows_(scratch_.take<const T*>(plan.column_parts * kApart * plan.block_rows)) {
    const Index rows[kSpaces] = {1, plan.block_rows, plan.tile_rows,
                                 plan.block_rows * plan.history_steps};
    for (Space space : {kShared, kState, kTile, kHistory}) {
      const Index stride = padded_stride<T>(loop.program.sizes[space]);
      block_.first[space] = scratch_.take_zeros<T>(rows[space] * stride);
      block_.stride[space] = space == kShared ? 0 : stride;
    }
  }

  void run(Index group, Index segment, Range rows) {
    group_ = group;
    first_row_ = rows.first;
    block_.count = rows.count;
    T* const history = block_.first[kHistory];
    Index kept_steps = 0;
    const auto time = [&](Index i) { return loop_.reverse ? loop_.steps - 1 - i : i; };

    run_tiles(loop_.program.sections[kEnter], 0);
    for (Index i = 0; i < loop_.steps; ++i) {
      queue_prefetches(time(smaller(i + 1, loop_.steps - 1)), time(i));
      block_.first[kHistory] = history + kept_steps * rows.count * block_.stride[kHistory];
      run_step(time(i));
      if (++kept_steps < plan_.history_steps && i + 1 < loop_.steps) continue;
      sums_.add(segment, history, block_.stride[kHistory], kept_steps * rows.count, team_);
      kept_steps = 0;
    }
    block_.first[kHistory] = history;
    run_tiles(loop_.program.sections[kLeave], 0);
  }

 private:
  using Instructions = std::span<const Instruction>;
  using Bit = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  // So that two threads never write to one pair of cache lines.
  static constexpr Index kApart = 2 * kCacheLine / sizeof(T*) + 1;

  void run_step(Index time) {
    Instructions rest = loop_.program.sections[kStep];
    std::size_t products = 0;
    while (!rest.empty()) {
      const bool multiplies = rest[0].is_product();
      std::size_t count = 1;
      while (count < rest.size() && rest[count].is_product() == multiplies) ++count;
      const Instructions run = rest.first(count);
      rest = rest.subspan(count);
      if (!multiplies) {
        run_tiles(run, time);
        continue;
      }
      team_.for_each(plan_.column_parts, [this, run, products](Index part) {
        for (std::size_t i = 0; i < run.size(); ++i) multiply(run[i], products + i, part);
      });
      products += count;
    }
  }

  void multiply(const Instruction& it, std::size_t number, Index part) const {
    const Operand &operand = it.sources[0], &addend = it.sources[1];
    const T** a = operand_rows_ + part * kApart * plan_.block_rows;
    for (Index i = 0; i < block_.count; ++i) {
      a[i] = block_.at(operand) + i * block_.stride[operand.space];
    }
    const bool streams = block_.count >= kernels_.tile_rows && 2 * matrices_.bytes() > l2_bytes();
    matrices_[number].multiply({.a = a,
                                .rows = block_.count,
                                .c = block_.at(it.target),
                                .c_stride = block_.stride[it.target.space],
                                .addend = addend ? block_.at(addend) : nullptr,
                                .addend_stride = addend ? block_.stride[addend.space] : 0,
                                .prefetch = part == 0 ? &queue_ : nullptr,
                                .next_b = streams ? matrices_[number + 1].start() : nullptr},
                               static_cast<int>(part));
  }

  void run_tiles(Instructions run, Index time) const {
    Rows<T> tile = block_;
    for (Index row = 0; row < block_.count; row += plan_.tile_rows) {
      tile.count = smaller(plan_.tile_rows, block_.count - row);
      for (Space space : {kState, kHistory}) {
        tile.first[space] = block_.first[space] + row * block_.stride[space];
      }
      for (const Instruction& it : run) {
        if (it.kind == Kind::kPointwise) {
          operations_[it.operation].run(it, tile);
        } else if (it.kind == Kind::kLoad) {
          load(it, tile, time, first_row_ + row);
        } else if (it.kind == Kind::kStore) {
          store(it, tile, time, first_row_ + row);
        } else if (it.kind == Kind::kLookup) {
          look_up(it, tile);
        } else {
          fill(it, tile);
        }
      }
    }
  }

  void fill(const Instruction& it, const Rows<T>& tile) const {
    const T value = std::bit_cast<T>(static_cast<Bit>(it.position));
    for (Index i = 0; i < tile.count; ++i) {
      std::fill_n(tile.at(it.target) + i * tile.stride[it.target.space], it.width, value);
    }
  }

  void load(const Instruction& it, const Rows<T>& tile, Index time, Index row) const {
    const Matrix source = loop_.operands[it.array].at(group_, time, row).from(0, it.position);
    const Index stride = tile.stride[it.target.space];
    read(source, stride > 0 ? tile.count : 1, it.width, tile.at(it.target), stride);
  }

  void look_up(const Instruction& it, const Rows<T>& tile) const {
    for (Index i = 0; i < tile.count; ++i) {
      const T lane = tile.at(it.sources[0])[i * tile.stride[it.sources[0].space]];
      const Index row =
          std::clamp<Index>(std::bit_cast<std::make_signed_t<Bit>>(lane), 0, it.count - 1);
      T* target = tile.at(it.target) + i * tile.stride[it.target.space];
      read(loop_.operands[it.array].at(group_, 0, row), 1, it.width, target, 0);
    }
  }

  void read(Matrix source, Index rows, Index width, T* target, Index stride) const {
    if (source.data.dtype != DType::kU8) return kernels_.load(source, rows, width, target, stride);
    for (Index i = 0; i < rows; ++i) {
      std::transform(source.row(i).as<char>(), source.row(i).as<char>() + width,
                     target + i * stride,
                     [](char flag) { return std::bit_cast<T>(Bit{flag != 0}); });
    }
  }

  void store(const Instruction& it, const Rows<T>& tile, Index time, Index row) const {
    const Tensor& result = loop_.results[it.array];
    if (row >= result.rows) return;
    const Matrix target = result.at(group_, time, row).from(0, it.position);
    const Index stride = tile.stride[it.sources[0].space], rows = smaller(tile.count, result.rows);
    const T* source = tile.at(it.sources[0]);
    if (target.data.dtype != DType::kU8)
      return kernels_.store(source, stride, rows, it.width, target);
    for (Index i = 0; i < rows; ++i) {
      std::transform(source + i * stride, source + i * stride + it.width, target.row(i).as<char>(),
                     [](T flag) { return std::bit_cast<Bit>(flag) != 0; });
    }
  }

  // For the products to fetch: what this step will write, and what the next will read.
  void queue_prefetches(Index next, Index time) const {
    queue_.clear();
    if (matrices_.bytes() == 0 || block_.count < kernels_.tile_rows) return;
    for (const Instruction& it : loop_.program.sections[kStep]) {
      const bool loads = it.kind == Kind::kLoad;
      if (!(loads || it.kind == Kind::kStore) || it.position > 0) continue;
      const Tensor& tensor = (loads ? loop_.operands : loop_.results)[it.array];
      const Matrix rows = tensor.at(group_, loads ? next : time, first_row_);
      queue_.add(rows.data.address, block_.count * rows.stride * size_of(rows.data.dtype));
    }
  }

  const Loop& loop_;
  const LoopPlan& plan_;
  const Kernels<T>& kernels_;
  const Operation<T>* const operations_;
  const PackedMatrices<T>& matrices_;
  const WeightSums<T>& sums_;
  Team& team_;

  Scratch scratch_;
  PrefetchQueue& queue_;
  const T** const operand_rows_;  // for each part of the columns, a pointer to each row
  Rows<T> block_;
  Index group_ = 0;
  Index first_row_ = 0;
};

}  // namespace jaxrnn
