// The three passes, on any device that device.h describes. They know nothing of XLA or Python.

#pragma once

#include <stdexcept>

#include "cells/all.h"
#include "cuda/backward.h"
#include "cuda/forward.h"
#include "cuda/update.h"

namespace jaxrnn::cuda {

template <class T, class Device, class... Cells>
void run_job(Pass pass, const Job<T, Device>& job, CellList<Cells...>) {
  using Run = void (*)(const Job<T, Device>&);
  const Run forwards[] = {forward<Cells, T, Device>...};
  const Run backwards[] = {backward<Cells, T, Device>...};
  if (pass == Pass::kUpdate) return update(job);
  (pass == Pass::kForward ? forwards : backwards)[job.problem.cell_index](job);
}

// Runs `pass` on every group, and writes every element of every result.
template <class Device>
void run_pass(Pass pass, const Groups& groups, Device& device) {
  if (groups.first.panel_width || groups.first.split_gates) {
    throw std::invalid_argument("packed weights and split gates are only for the CPU");
  }
  if (pass == Pass::kBackward && groups.first.in[Array::kX]) {
    throw std::invalid_argument("only on the CPU does BWD take x");
  }
  if (groups.count == 0) return;
  if (groups.first.dtype == DType::kF64) {
    run_job(pass, Job<double, Device>(pass, groups, device), AllCells());
  } else {
    run_job(pass, Job<float, Device>(pass, groups, device), AllCells());
  }
}

}  // namespace jaxrnn::cuda
