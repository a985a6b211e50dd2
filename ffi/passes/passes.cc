#include "passes/passes.h"

#include <cstring>

#include "passes/plan.h"
#include "runtime/machine.h"
#include "runtime/scratch.h"

namespace jaxrnn {
namespace {

template <class T>
void run_group(Pass pass, const Problem& problem, const Resources& resources) {
  switch (pass) {
    case Pass::kForward:
      return forward<T>(problem, resources);
    case Pass::kBackward:
      return backward<T>(problem, resources);
    case Pass::kUpdate:
      return update<T>(problem, resources);
  }
}

void prepare_results(const Groups& groups) {
  const auto bytes = [&](Array array) {
    return groups.count * groups.out_strides[array] * size_of(groups.first.out[array].dtype);
  };
  // BWD works on the tape in place. XLA hands it one buffer for both, unless told otherwise.
  const Data old_tape = groups.first.in[Array::kTape], tape = groups.first.out[Array::kTape];
  if (old_tape && tape && old_tape.address != tape.address) {
    std::memcpy(tape.address, old_tape.address, bytes(Array::kTape));
  }
  for (Array array : {Array::kX, Array::kY, Array::kTape, Array::kKernel, Array::kRecurrent}) {
    if (!groups.first.in[array]) advise_huge_pages(groups.first.out[array].address, bytes(array));
  }
}

}  // namespace

void run_pass(Pass pass, const Groups& groups, const Resources& resources) {
  const FlushDenormals flush;
  prepare_results(groups);

  const auto run = groups.first.dtype == DType::kF64 ? run_group<double> : run_group<float>;
  // A streamed step is short enough for the copies below to show.
  if (groups.count == 1) return run(pass, groups.first, resources);
  const Resources alone = {resources.settings, Pool()};
  Team team(resources.pool, threads_across_groups(groups, resources));
  note_path(Path::kAcrossGroups, team.size() > 1);
  team.for_each(groups.count, [&](Index group) {
    run(pass, groups[group], team.size() > 1 ? alone : resources);
  });
}

}  // namespace jaxrnn
