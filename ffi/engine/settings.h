// Process-wide choices: the user's limits, and overrides of the cost model for tests and tuning.

#pragma once

#include <type_traits>

#include "kernels/kernels.h"

namespace jaxrnn {

// How the threads share a recurrence. See engine/plan.h.
enum class Split { kAutomatic, kRows, kColumns };

// Zero leaves a choice to the cost model.
struct Settings {
  const InstructionSet* isa = nullptr;
  int max_threads = 0;
  bool use_all_threads = false;  // even where the work is too small to pay for them
  Split split = Split::kAutomatic;
  Index row_block = 0;        // the most rows that go through a sequence together
  Index column_block = 0;     // the hidden units in a slab
  Index depth_block = 0;      // the terms of a sum that are added in registers
  Index chunk_rows = 0;       // the rows, over all steps, whose xW or dx is computed in one go
  bool record_plans = false;  // for runtime/paths.h to report

  template <class T>
  const Kernels<T>& kernels() const {
    if constexpr (std::is_same_v<T, float>) {
      return isa->f32;
    } else {
      return isa->f64;
    }
  }
};

// A call takes one copy and keeps to it, so the settings may change while others run.
Settings current_settings();
void set_settings(const Settings& settings);

}  // namespace jaxrnn
