// A pass's problem, in the engine's terms.

#pragma once

#include "engine/workload.h"
#include "passes/problem.h"

namespace jaxrnn {

// Its matrices are those of the cell's stages, in order, and then the input kernel. BWD has their
// transposes, and the last only if dx is wanted.
Workload make_workload(Pass pass, const Problem& problem, Index lanes);

}  // namespace jaxrnn
