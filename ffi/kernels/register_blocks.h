// The shapes of the *register blocks* that a product keeps in registers, and how they cover its
// result.
//
// A *strip* is a few rows of the result. It is done block by block from left to right, so its rows
// of a stay in L1 while b streams past.

#pragma once

#include "kernels/simd.h"

namespace jaxrnn::JAXRNN_ISA {

inline constexpr int kMaxStripRows = 6;

// Twelve sums hide the latency of two FMA ports, and leave four of 16 registers for operands. As
// 4 rows x 3 vectors they take the fewest loads, which counts when another thread shares the core.
// Without FMA one register goes to the product, and that leaves 6 x 2. With 32 it is 6 x 4.
inline constexpr int kStripRows = kRegisters == 16 && Vec<float>::kFused ? 4 : kMaxStripRows;

constexpr int block_vectors(int rows) {
  if (rows == 1) return 8;
  if (kRegisters == 32) return rows <= 3 ? 6 : 4;
  if (rows <= 3) return 4;
  return rows == 4 && kStripRows == 4 ? 3 : 2;
}

// How many of `panels` do not go into blocks of `vectors`. A single vector has too few sums to run
// at full speed, so a whole block gives way rather than leave one.
JAXRNN_INLINE constexpr Index narrow_panels(Index panels, int vectors) {
  const Index rest = panels % vectors;
  return rest == 1 && vectors > 2 && panels > 1 ? rest + vectors : rest;
}

// The size of the next piece, when `left` is to be cut into pieces of at most `most`. The last few
// are made even: 5 + 5 + 4 run at full speed, while 6 + 6 + 2 would not.
JAXRNN_INLINE constexpr Index next_piece(Index left, Index most) {
  return left > 3 * most ? most : ceil_div(left, ceil_div(left, most));
}

// Calls body(first row, rows) for strips of kRows, or for a single one where that will do.
template <int kRows, class Body>
JAXRNN_INLINE void for_each_strip(Index all_rows, Body body) {
  for (Index row = 0, rows = 0; row < all_rows; row += rows) {
    const Index left = all_rows - row;
    rows = left <= kMaxStripRows ? left : next_piece(left, kRows);
    body(row, rows);
  }
}

}  // namespace jaxrnn::JAXRNN_ISA
