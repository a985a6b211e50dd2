// How a program's work is cut up and shared among threads.
//
// Rows never meet, so a thread takes a *segment* of them through all the steps, a *block* at a
// time, and waits for nobody. Each segment has sums of its own for the weights' gradients, which
// are added at the end. So where there are such sums, segments and blocks depend on the shape
// alone, and the bits do not depend on the threads. With too few rows for that, threads share each
// product's columns instead.

#pragma once

#include "engine/resources.h"
#include "program/program.h"

namespace jaxrnn {

struct LoopPlan {
  int threads = 1;
  bool splits_groups = false;  // Whole groups go to threads.
  int column_parts = 1;        // More than one if threads share the products.
  Index segments = 1;
  Index block_rows = 1;
  Index tile_rows = 1;      // go through a run of pointwise instructions together
  Index history_steps = 1;  // between two products of the weights' gradients
};

template <class T>
LoopPlan plan_loop(const Loop& loop, const Resources& resources);

}  // namespace jaxrnn
