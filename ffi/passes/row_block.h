// One block of rows on its way through the sequence, in FWD or BWD: a chunk of steps at a time, and
// each step tile by tile.
//
// The products with the input kernel, xW and dx, do not depend on the state. So they are done for a
// whole *chunk* of steps at once, which makes good use of W even with a single row. A chunk's size
// is bounded, and with it the scratch.

#pragma once

#include <algorithm>
#include <span>

#include "passes/recurrence.h"

namespace jaxrnn {

template <class T, class W>
class RowBlock {
 protected:
  RowBlock(const Recurrence<T, W>& shared, const Leg<T>& leg, Team& team)
      : shared_(shared),
        problem_(shared.problem),
        walk_(shared.pass, problem_, leg, shared.context.slot_stride, shared.zeros, scratch_),
        capacity_(std::max(
            smaller(shared.plan.chunk_rows - 1 + walk_.rows(), walk_.rows() * walk_.steps_left()),
            walk_.rows())),
        visits_(scratch_.take<Visit<T>>(capacity_)),
        x_rows_(scratch_.take<Index>(capacity_)),
        steps_(scratch_.take<Range>(capacity_)),
        team_(team),
        benches_(scratch_.take<Bench>(team.size())) {
    Index row_stride = 0, spare_size = 0;
    for (const W& weights : shared.weights) {
      row_stride = std::max(row_stride, weights.row_stride());
      spare_size = std::max(spare_size, weights.spare_size());
    }
    for (int member = 0; member < team.size(); ++member) {
      benches_[member] = {scratch_.take<const T*>(capacity_),
                          scratch_.take<const T*>(capacity_),
                          scratch_.take<T>(capacity_ * row_stride),
                          scratch_.take<T>(capacity_ * row_stride),
                          scratch_.take<T>(spare_size),
                          scratch_.take<PrefetchQueue>(1)};
      benches_[member].prefetch->clear();
    }
  }

  // One thread's buffers for the tile that it is working on.
  struct Bench {
    const T** operands;  // [rows]
    const T** products;  // [rows]
    T* sums;             // [rows, row_stride]
    T* inputs;           // [rows, row_stride]: xW, where it is used at once
    T* spare;            // for packing on use
    PrefetchQueue* prefetch;
  };

  // Walks on by one chunk, and returns the number of its visits. Zero at the end.
  Index next_chunk() {
    if (step_count_ > 0 && shared_.plan.pays_to_split(walk_.rows(), walk_.steps_left())) {
      shared_.handover.offer([&] {
        note_path(Path::kHandover);
        return walk_.split();
      });
    }
    backwards_ ^= step_count_ % 2 == 1;
    step_count_ = 0;
    Index rows = 0;
    while (rows < shared_.plan.chunk_rows && walk_.steps_left() > 0) {
      const Index count = walk_.advance(visits_ + rows, x_rows_ + rows);
      if (count > 0) steps_[step_count_++] = {rows, count};
      rows += count;
    }
    return rows;
  }

  bool has_one_step() const { return step_count_ == 1; }

  // One of the `items` that the team shares out in a phase of a step.
  struct Item {
    Index index;
    Index next;
    Index items;
    const Bench& bench;
  };

  // Calls body(phase, visits, item) for each step of the chunk, in parallel within each phase.
  template <class Body>
  void for_each_step(int phases, const Body& body) const {
    const Index items = tiles_of(shared_.weights.front());
    const auto run = [=, steps = steps_, benches = benches_](const Turn& turn) {
      const Index step = phases == 1 ? turn.round : turn.round / phases;
      body(static_cast<int>(turn.round - step * phases), steps[step],
           Item{turn.item, turn.next_item, items, benches[turn.member]});
    };
    team_.for_each({step_count_ * phases, phases, backwards_}, items, run);
  }

  // Some rows of one slab's product.
  struct Piece {
    Index slab;
    Range rows;
    Index next_slab;  // for prefetching
    const Bench& bench;
  };

  // Calls body(piece) for the item's tiles of `weights` by `rows`.
  template <class Body>
  void for_each_tile(const W& weights, Range rows, const Item& item, const Body& body) const {
    if (item.items == weights.slabs()) return body(Piece{item.index, rows, item.next, item.bench});
    const Index tiles = tiles_of(weights), parts = tiles / weights.slabs();
    const Range own = Range{0, tiles}.part(item.index, item.items);
    for (Index tile = own.first; tile < own.end(); ++tile) {
      const Range part = rows.part(tile % parts, parts);
      if (part.count > 0) body(Piece{tile / parts, part, tile / parts, item.bench});
    }
  }

  // Calls body(rows) for a few parts of `rows`, in parallel: for light work on each row.
  template <class Body>
  void for_each_part(Range rows, const Body& body) const {
    const Index parts = smaller(team_.size(), ceil_div(rows.count, kMinPartRows));
    team_.for_each(parts, [&](Index part) { body(rows.part(part, parts)); });
  }

  // Calls body(piece) for all tiles of `weights` by `rows`, in parallel.
  template <class Body>
  void for_each_tile(const W& weights, Range rows, const Body& body) const {
    const Index items = tiles_of(weights);
    team_.for_each({}, items, [&](const Turn& turn) {
      for_each_tile(weights, rows, {turn.item, turn.next_item, items, benches_[turn.member]}, body);
    });
  }

  // Multiplies `spans` of operand_of(row), for each of `rows`, by a slab. Returns a pointer to each
  // row's product, on the bench. A null operand is zero, and costs nothing.
  template <class OperandOf>
  const T* const* multiply(const W& weights, const Piece& piece, std::span<const Range> spans,
                           const W& next_weights, const OperandOf& operand_of) const {
    const auto& [slab, rows, next_slab, bench] = piece;
    Index count = 0;
    for (Index i = 0; i < rows.count; ++i) {
      const T* operand = operand_of(rows.first + i);
      bench.products[i] = operand ? bench.sums + count * weights.row_stride() : shared_.zeros;
      if (operand) bench.operands[count++] = operand;
    }
    weights.multiply(slab, bench.operands, count, spans, bench.sums, bench.spare, *bench.prefetch,
                     next_weights.start_of(next_slab));
    return bench.products;
  }

  // Queues what an epilogue is about to touch of y, the tape and, unless it is in L2, the state.
  void prefetch_for_epilogue(const W& weights, const Piece& piece) const {
    const Range rows = piece.rows, units = weights.units(piece.slab);
    PrefetchQueue& queue = *piece.bench.prefetch;
    queue.clear();
    if (shared_.plan.one_strip) return;
    const Index fields = problem_.cell->hidden_fields + problem_.cell->output_fields;
    const Index y_size = size_of(problem_.dtype), hidden = problem_.hidden_size;
    // A projection's fields differ in size. Prefetching is only a hint, so it does without.
    if (problem_.output_size != hidden) return;
    for (const Visit<T>& visit : std::span(visits_ + rows.first, rows.count)) {
      queue.add(static_cast<const char*>(visit.y) + units.first * y_size, units.count * y_size);
      for (int slot = 0; shared_.plan.overflows_l2 && slot < problem_.cell->slots; ++slot) {
        const Index place = slot * shared_.context.slot_stride + units.first;
        queue.add(visit.before + place, units.count * sizeof(T));
        queue.add(visit.after + place, units.count * sizeof(T));
      }
      if (!visit.record) continue;
      if (units.count == hidden) {
        queue.add(visit.record, fields * hidden * sizeof(T));
        continue;
      }
      for (Index field = 0; field < fields; ++field) {
        queue.add(visit.record + field * hidden + units.first, units.count * sizeof(T));
      }
    }
  }

  // The chunk's rows of x or dx.
  Matrix chunk_of(Data x) const { return {x, problem_.input_size, x_rows_}; }

  const Recurrence<T, W>& shared_;
  const Problem& problem_;
  Scratch scratch_;
  Walk<T> walk_;
  const Index capacity_;    // the most visits in a chunk
  Visit<T>* const visits_;  // [capacity]

 private:
  static constexpr Index kMinPartRows = 8;

  Index tiles_of(const W& weights) const {
    return weights.slabs() * row_parts(team_.size(), weights.slabs(), walk_.rows());
  }

  Index* const x_rows_;  // [capacity]
  Range* const steps_;   // the visits of each step that has any
  Team& team_;
  Bench* const benches_;
  // The leader writes these, so they stay clear of what the whole team reads.
  alignas(2 * kCacheLine) Index step_count_ = 0;
  bool backwards_ = false;
};

}  // namespace jaxrnn
