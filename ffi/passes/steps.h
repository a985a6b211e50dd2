// Which steps a call takes and which it skips.

#pragma once

#include <vector>

#include "core/problem.h"
#include "runtime/scratch.h"
#include "runtime/team.h"

namespace jaxrnn {

// The number of steps that are taken, over all rows.
Index count_visits(const Problem& problem);

// Cuts the batch into `blocks` ranges of rows that take about as many steps each.
std::vector<Range> balanced_row_blocks(const Problem& problem, Index visits, Index blocks);

// The steps that are taken, in the tape's order, for products over all of them at once.
class TakenSteps {
 public:
  TakenSteps(const Problem& problem, Scratch& scratch);

  Index count() const { return count_; }

  // One row for each of them: of x, and of the tape.
  Matrix of_x(Data x) const { return {x, problem_.input_size, sequence_rows_}; }
  Matrix of_tape(Data tape) const { return {tape, problem_.record_size(), tape_rows_}; }

 private:
  const Problem& problem_;
  Index count_;
  Index* sequence_rows_ = nullptr;  // Null where the rows are simply all, in order.
  Index* tape_rows_ = nullptr;
};

// Writes zeros at the skipped steps of the result x, y or tape, if it is wanted.
void clear_skipped_steps(const Problem& problem, Array result, Team& team);

}  // namespace jaxrnn
