#include "plan_checks.h"

#include <cstdio>

#include "cells/all.h"
#include "engine/plan.h"
#include "passes/workloads.h"

namespace jaxrnn {
namespace {

bool employs_its_threads(Pass pass, const Problem& p, int pool) {
  const Resources resources = {current_settings(), {pool}};
  const Workload workload = make_workload(pass, p, resources.settings.kernels<float>().lanes);
  const Plan plan = make_plan<float>(workload, resources);
  const Index slabs = ceil_div(p.hidden_size, plan.matrices[0].slab_units);
  const Index pieces =
      plan.split_rows ? plan.row_blocks : slabs * row_parts(plan.threads, slabs, p.rows);
  if (pieces >= plan.threads) return true;
  std::printf("N=%td K=%td in a pool of %d: %d threads share %td pieces\n", p.rows, p.hidden_size,
              pool, plan.threads, pieces);
  return false;
}

}  // namespace

bool check_plans_employ_their_threads() {
  bool held = true;
  for (const CellSpec& cell : kCellSpecs) {
    if (cell.stages == 0) continue;
    for (Index rows : {1, 3, 8, 32, 168, 1000}) {
      for (Index size : {10, 50, 128, 256, 300, 512, 2048}) {
        Problem problem;
        problem.cell = &cell;
        problem.rows = rows;
        problem.steps = 100;
        problem.input_size = problem.hidden_size = problem.output_size = size;
        for (int pool : {2, 3, 6, 16, 64, 192}) {
          held &= employs_its_threads(Pass::kForward, problem, pool);
          held &= employs_its_threads(Pass::kBackward, problem, pool);
        }
      }
    }
  }
  return held;
}

}  // namespace jaxrnn
