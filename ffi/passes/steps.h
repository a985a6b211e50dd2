// Which steps a call takes and which it skips.

#pragma once

#include <vector>

#include "passes/problem.h"
#include "runtime/scratch.h"
#include "runtime/team.h"

namespace jaxrnn {

// The number of steps that each row takes. Empty if the call has no control array.
std::vector<Index> count_steps(const Problem& problem);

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
