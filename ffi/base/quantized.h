// The layout of an int8 weight matrix. It is stored in checkpoints, so it never changes.
//
// A matrix [depth, gates * units] is kept as [gates, ceil(units / 16), ceil(depth / 4), 16, 4],
// padded with zeros: for each block of 16 columns, a run of *quads*, each with four successive
// values of every column. That is the order in which dot-product instructions take their bytes.

#pragma once

#include "base/types.h"

namespace jaxrnn {

inline constexpr Index kQuadColumns = 16;
inline constexpr Index kQuadDepth = 4;
inline constexpr Index kQuadBytes = kQuadColumns * kQuadDepth;

// 255 * 128 times this still fits a 32-bit sum.
inline constexpr Index kMaxQuantizedDepth = 65536;

// Where a column begins within its gate. Its next four values are kQuadBytes further on.
JAXRNN_INLINE constexpr Index quantized_offset(Index column, Index quads) {
  return column / kQuadColumns * quads * kQuadBytes + column % kQuadColumns * kQuadDepth;
}

}  // namespace jaxrnn
