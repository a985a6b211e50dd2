// How to cut a pass into pieces and share them out, from a small model of what things cost.
//
// There are two ways to share a recurrence among threads:
//
// - By rows. Each thread takes some sequences from start to end and never waits for another. But
//   each reads all the weights at every step, which few rows do not pay for.
// - By columns. Each thread computes the same hidden units at every step, so it reads only its own
//   slice of the weights. But all must meet after each stage, and read each other's results.
//
// The model prices a step both ways, for each number of threads, and takes the cheapest. None of
// these choices changes a result: only the depth block does, and it depends on the shape alone.

#pragma once

#include <algorithm>
#include <numeric>

#include "passes/passes.h"
#include "runtime/paths.h"

namespace jaxrnn {

enum class Packing {
  kAhead,  // once, before the first step
  kOnUse,  // a block at a time into a small buffer, for weights that are used only once
  kNever,  // for so few rows that packing would cost more than the product
};

// How one weight matrix is cut and packed.
struct Blocking {
  Index slab_units = 0;
  Packing packing = Packing::kAhead;
  bool tight = false;  // There is one slab, and no padding between its gates.
};

struct Plan {
  int threads = 1;
  bool split_rows = false;
  Index row_blocks = 1;    // parts of the batch, each of which goes through all the steps by itself
  Index chunk_rows = 0;    // A chunk has as many steps as it takes to have this many visits.
  bool one_strip = false;  // A step has so few rows that the weights, not the sums, set its pace.
  bool overflows_l2 = false;  // A step's weights push all else out of it.
  Blocking input;
  Blocking recurrent;

  // The least that is worth handing over, in a split by rows.
  Index least_rows_to_split = 2;
  Index least_visits_to_split = 1;

  // Whether a thread should give half of its rows to one that has none left.
  bool pays_to_split(Index rows, Index steps_left) const {
    return split_rows && rows >= least_rows_to_split && rows * steps_left >= least_visits_to_split;
  }
};

// `visits` is the number of steps that are taken, over all rows.
template <class T>
Plan plan_recurrence(Pass pass, const Problem& problem, Index visits, const Resources& resources);

// FWD has a leaner form for a step or two of at most this many visits in all, in which nothing is
// packed.
inline constexpr Index kMaxShortSteps = 2;
inline constexpr Index kMaxShortVisits = 6;
inline bool is_short_call(const Problem& problem) {
  const Index visits = problem.rows * problem.steps;
  return problem.steps <= kMaxShortSteps && visits > 0 && visits <= kMaxShortVisits;
}
int threads_for_short_call(const Problem& problem, const Resources& resources);

// With more threads than slabs, a split by columns cuts the rows too, into this many parts.
inline Index row_parts(Index threads, Index slabs, Index rows) {
  return std::max<Index>(smaller(threads / slabs, rows), 1);
}

// Into how many parts to cut each of some blocks, so that the threads get equal shares, or many.
inline Index parts_of_blocks(Index blocks, Index threads) {
  return blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads);
}

// More than one if whole groups go to threads; otherwise the threads share each group in turn.
int threads_across_groups(const Groups& groups, const Resources& resources);

}  // namespace jaxrnn
