#include "passes/steps.h"

#include <cstring>

namespace jaxrnn {

std::vector<Index> count_steps(const Problem& problem) {
  std::vector<Index> lengths(problem.in[Array::kControl] ? problem.rows : 0);
  for (Index t = 0; t < problem.steps && !lengths.empty(); ++t) {
    for (Index n = 0; n < problem.rows; ++n) lengths[n] += problem.control(t, n) & kRun;
  }
  return lengths;
}

TakenSteps::TakenSteps(const Problem& problem, Scratch& scratch)
    : problem_(problem), count_(problem.rows * problem.steps) {
  for (Index length : count_steps(problem)) count_ -= problem.steps - length;
  const bool all = count_ == problem.rows * problem.steps;
  if (all && (problem.time_major || problem.rows <= 1 || problem.steps <= 1)) return;
  sequence_rows_ = scratch.take<Index>(count_);
  if (!all) tape_rows_ = scratch.take<Index>(count_);
  for (Index t = 0, i = 0; t < problem.steps; ++t) {
    for (Index n = 0; n < problem.rows; ++n) {
      if (!(problem.control(t, n) & kRun)) continue;
      if (tape_rows_) tape_rows_[i] = problem.tape_row(t, n);
      sequence_rows_[i++] = problem.sequence_row(t, n);
    }
  }
}

void clear_skipped_steps(const Problem& problem, Array result, Team& team) {
  const Data data = problem.out[result];
  if (!data || !problem.in[Array::kControl]) return;
  const bool tape = result == Array::kTape;
  const Index width = tape                  ? problem.record_size()
                      : result == Array::kX ? problem.input_size
                                            : problem.output_size;
  team.for_each(team.size(), [&](Index part) {
    const Range rows = Range{0, problem.rows}.part(part, team.size());
    for (Index t = 0; t < problem.steps; ++t) {
      for (Index n = rows.first; n < rows.end(); ++n) {
        if (problem.control(t, n) & kRun) continue;
        const Index row = tape ? problem.tape_row(t, n) : problem.sequence_row(t, n);
        std::memset((data + row * width).address, 0, width * size_of(data.dtype));
      }
    }
  });
}

}  // namespace jaxrnn
