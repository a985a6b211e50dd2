// The layout of a matrix that `jaxrnn.pack` has prepared. It is stored in checkpoints and exported
// programs, so it never changes: another layout would need another number of axes.
//
// A matrix [depth, gates * units] is kept as [gates, ceil(units / width), depth | 1, width], padded
// with zeros. The last two axes are a *panel*, as the product reads it. The width is the number of
// lanes on the machine that packed it, so a reader takes it from the shape.

#pragma once

#include "base/types.h"

namespace jaxrnn {

inline constexpr Index kMaxPanelWidth = 64;

// Odd, so that the panels of a register block do not compete for the same cache sets.
constexpr Index panel_rows(Index depth) { return depth | 1; }

}  // namespace jaxrnn
