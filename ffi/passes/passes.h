// The three passes. They know nothing of XLA or Python.

#pragma once

#include "engine/workload.h"
#include "passes/problem.h"

namespace jaxrnn {

// Runs `pass` on every group, and writes every element of every result.
// Throws std::bad_alloc if scratch cannot be had.
void run_pass(Pass pass, const Groups& groups, const Resources& resources);

// The wanted gradients of the weights, as sums over `steps` rows of x and of the tape after BWD.
std::vector<OuterSum> weight_gradients(const Problem& problem, Matrix x, Matrix tape, Index steps);

// The passes for one group, in the accumulation type T.
template <class T>
void forward(const Problem& problem, const Resources& resources);
template <class T>
void backward(const Problem& problem, const Resources& resources);
template <class T>
void update(const Problem& problem, const Resources& resources);
// In place of `forward`, for a short call.
template <class T>
void stream(const Problem& problem, const Workload& workload, const Resources& resources);
// In place of the first two, for a cell with no stages.
template <class T>
void dense(Pass pass, Problem problem, const Resources& resources);

}  // namespace jaxrnn
