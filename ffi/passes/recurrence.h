// What FWD and BWD have in common: sharing out the rows, and running a stage tile by tile.

#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "passes/plan.h"
#include "passes/steps.h"
#include "passes/walk.h"
#include "passes/weights.h"

namespace jaxrnn {

// The part of a pass that all its rows share. W is Weights<T> or QuantizedWeights.
template <class T, class W>
struct Recurrence {
  Recurrence(Pass pass, const Problem& problem, const Resources& resources)
      : pass(pass),
        problem(problem),
        settings(resources.settings),
        kernels(settings.kernels<T>()),
        cell(kernels.cells[problem.cell_index]),
        visits(count_visits(problem)),
        plan(plan_recurrence<T>(pass, problem, visits, resources)),
        team(resources.pool, plan.threads) {
    const Index stride = padded_stride<T>(std::max(problem.hidden_size, problem.output_size));
    const int count = problem.cell->vectors.count;
    T* vectors = scratch.take_zeros<T>(count * stride);
    if (const Data given = problem.in[Array::kVectors]) {
      kernels.load({given, problem.hidden_size}, count, problem.hidden_size, vectors, stride);
    }
    context = {problem.hidden_size, problem.output_size, stride, vectors,
               problem.activation,  problem.dtype};
    zeros = scratch.take_zeros<T>(std::max(problem.cell->slots, problem.cell->gates) * stride);
    weights.reserve(kMaxStages + 1);
  }

  void add_weights(const WeightSource& source, Packing packing) {
    weights.emplace_back(problem, settings, source, packing, plan, scratch);
  }

  // Packs the weights, then calls body(rows, team) for each block of rows, with the team that is to
  // share that block's steps.
  template <class Body>
  void for_each_row_block(const Body& body) {
    for (const W& matrix : weights) {
      team.for_each(matrix.slabs(), [&](Index slab, int) { matrix.prepare(slab); });
    }
    const std::vector<Range> blocks = balanced_row_blocks(problem, visits, plan.row_blocks);
    Team alone;
    (plan.split_rows ? team : alone).for_each(plan.row_blocks, [&](Index block, int) {
      if (blocks[block].count > 0) body(blocks[block], plan.split_rows ? alone : team);
    });
  }

  const Pass pass;
  const Problem& problem;
  const Settings& settings;
  const Kernels<T>& kernels;
  const CellKernels<T>& cell;
  const Index visits;
  const Plan plan;
  Scratch scratch;
  Team team;
  CellContext<T> context;
  const T* zeros;          // as long as a state, or a row of a product
  std::vector<W> weights;  // one for each stage, then in FWD the input kernel
};

// One block of rows on its way through the sequence.
template <class T, class W>
class RowBlock {
 public:
  RowBlock(const Recurrence<T, W>& shared, Range rows, Team& team)
      : walk(shared.pass, shared.problem, rows, shared.context.slot_stride, shared.zeros, scratch),
        shared_(shared),
        team_(team),
        benches_(scratch.take<Bench>(team.size())) {
    Index row_stride = 0, spare_size = 0;
    for (const W& weights : shared.weights) {
      row_stride = std::max(row_stride, weights.row_stride());
      spare_size = std::max(spare_size, weights.spare_size());
    }
    for (int member = 0; member < team.size(); ++member) {
      benches_[member] = {scratch.take<const T*>(rows.count), scratch.take<const T*>(rows.count),
                          scratch.take<T>(rows.count * row_stride), scratch.take<T>(spare_size)};
    }
  }

  // Calls body(rows) for a few parts of `rows` rows, in parallel: for light work on each row.
  template <class Body>
  void for_each_part(Index rows, const Body& body) const {
    const Index parts = smaller(team_.size(), ceil_div(rows, kMinPartRows));
    team_.for_each(parts, [&](Index part, int) { body(Range{0, rows}.part(part, parts)); });
  }

  // Calls body(slab, rows, member) for all tiles of `weights` by `rows` rows, in parallel.
  template <class Body>
  void for_each_tile(const W& weights, Index rows, Order order, const Body& body) const {
    if (rows == 0) return;
    const Index parts = shared_.plan.row_parts;
    const auto tile = [&](Index item, int member) {
      if (parts == 1) return body(item, Range{0, rows}, member);
      body(item / parts, Range{0, rows}.part(item % parts, parts), member);
    };
    team_.for_each(weights.slabs() * parts, tile, order);
  }

  // Multiplies `spans` of operand_of(row), for each of `rows`, by a slab. Returns a pointer to each
  // row's product, valid until the member's next call. A null operand is zero, and costs nothing.
  template <class OperandOf>
  const T* const* multiply(const W& weights, Index slab, Range rows, std::span<const Range> spans,
                           int member, const OperandOf& operand_of) const {
    const Bench& bench = benches_[member];
    Index count = 0;
    for (Index i = 0; i < rows.count; ++i) {
      const T* operand = operand_of(rows.first + i);
      bench.products[i] = operand ? bench.sums + count * weights.row_stride() : shared_.zeros;
      if (operand) bench.operands[count++] = operand;
    }
    weights.multiply(slab, bench.operands, count, spans, bench.sums, bench.spare);
    return bench.products;
  }

  T* spare(int member) const { return benches_[member].spare; }

  // The slabs that one step ends with are still in cache, so the next step begins with them.
  Order next_order() {
    return order_ = order_ == Order::kAscending ? Order::kDescending : Order::kAscending;
  }

  Scratch scratch;
  Walk<T> walk;

 private:
  static constexpr Index kMinPartRows = 8;

  // One thread's buffers for the tile that it is working on.
  struct Bench {
    const T** operands;  // [rows]
    const T** products;  // [rows]
    T* sums;             // [rows, row_stride]
    T* spare;            // for packing on use
  };

  const Recurrence<T, W>& shared_;
  Team& team_;
  Bench* const benches_;
  Order order_ = Order::kAscending;
};

}  // namespace jaxrnn
