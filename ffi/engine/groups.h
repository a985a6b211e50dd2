// Independent problems of one shape, each with weights of its own.

#pragma once

#include "engine/resources.h"
#include "runtime/paths.h"

namespace jaxrnn {

// Calls body(group, resources) for each. Whole groups go to threads if that keeps them busier;
// otherwise the threads share each group in turn. `multiply_adds` is the work of one.
template <class Body>
void for_each_group(Index groups, double multiply_adds, const Resources& resources,
                    const Body& body) {
  const FlushDenormals flush;
  if (groups <= 1) return groups == 1 ? body(0, resources) : void();
  const int within = threads_for<float>(multiply_adds, resources);
  const Index across = smaller(threads_for<float>(multiply_adds * groups, resources), groups);
  // Threads within a group are not quite as well used, so a last round that is partly idle is fine.
  const double speedup = static_cast<double>(groups) / ceil_div(groups, across);
  Team team(resources.pool, speedup >= 0.8 * within ? static_cast<int>(across) : 1);
  note_path(Path::kAcrossGroups, team.size() > 1);
  const Resources alone = {resources.settings, Pool()};
  team.for_each(groups, [&](Index group) { body(group, team.size() > 1 ? alone : resources); });
}

}  // namespace jaxrnn
