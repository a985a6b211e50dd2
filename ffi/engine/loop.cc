#include "engine/loop.h"

#include "engine/interpreter.h"

namespace jaxrnn {
namespace {

template <class T>
void run_group(const Loop& loop, const LoopPlan& plan, const Settings& settings, Index group,
               Team& team) {
  Scratch scratch;
  const PackedMatrices<T> matrices(loop, plan.column_parts, settings, scratch);
  const WeightSums<T> sums(loop, plan.segments, settings, scratch);
  matrices.pack(group, team);

  Team alone;
  const bool shares_columns = plan.column_parts > 1;
  (shares_columns ? alone : team).for_each(plan.segments, [&](Index segment) {
    Interpreter<T> interpreter(loop, plan, settings, matrices, sums, shares_columns ? team : alone);
    sums.clear(segment);
    const Range rows = Range{0, loop.rows}.part(segment, plan.segments);
    const Index blocks = ceil_div(rows.count, plan.block_rows);
    for (Index block = 0; block < blocks; ++block) {
      interpreter.run(group, segment, rows.part(block, blocks));
    }
  });
  sums.finish(group, team);
}

template <class T>
void run_groups(const Loop& loop, const Resources& resources) {
  const LoopPlan plan = plan_loop<T>(loop, resources);
  Team team(resources.pool, plan.threads), alone;
  (plan.splits_groups ? team : alone).for_each(loop.groups, [&](Index group) {
    run_group<T>(loop, plan, resources.settings, group, plan.splits_groups ? alone : team);
  });
}

// A gradient needs many results, each often less than a huge page, which XLA lays end to end.
void advise_results(const Loop& loop) {
  const auto start = [](const Tensor& it) { return reinterpret_cast<Index>(it.data.address); };
  std::vector<Tensor> results = loop.results;
  std::ranges::sort(results, {}, start);
  for (auto first = results.begin(), it = first; it != results.end(); ++it) {
    const Index end = start(*it) + it->bytes();
    if (it + 1 != results.end() && start(it[1]) <= end + kCacheLine) continue;
    advise_huge_pages(first->data.address, end - start(*first));
    first = it + 1;
  }
}

}  // namespace

void run_loop(const Loop& loop, const Resources& resources) {
  const FlushDenormals flush;
  advise_results(loop);
  if (loop.program.lane == DType::kF64) return run_groups<double>(loop, resources);
  run_groups<float>(loop, resources);
}

}  // namespace jaxrnn
