// Ways to spoil a valid program.

#pragma once

#include "program_call.h"
#include "random.h"

namespace jaxrnn {

// Makes one change to the words, the names, an array or the loop's extent. It may leave them valid.
void mutate(ProgramCall& call, Random& random);

// Variants of `loop` in which each instruction is right by itself, but clashes with another or with
// itself. No sanitizer need notice, so they must simply be refused.
std::vector<Loop> with_clashes(const Loop& loop);

}  // namespace jaxrnn
