// Two independent calls of FWD, such as the directions of a bidirectional layer.
//
// Threads that share a recurrence of few rows must meet at every step, which eats most of what they
// gain. Threads that take a call each never meet. XLA would run two custom calls one after the
// other, so the two come as one.

#pragma once

#include <array>

#include "passes/passes.h"

namespace jaxrnn {

using Pair = std::array<Groups, 2>;

// Runs them side by side or in turn, whichever should be quicker. The results are the same.
void run_pair(const Pair& pair, const Resources& resources);

}  // namespace jaxrnn
