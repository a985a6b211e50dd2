// The yardstick for benchmarks: how fast this machine multiplies and adds, with nothing else to do.

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "engine/settings.h"
#include "runtime/team.h"

namespace jaxrnn {

// In float32 flop/s, over all threads of the pool: the best of many runs of a few milliseconds.
inline double measure_fma_peak(const Settings& settings, const Pool& pool) {
  using Clock = std::chrono::steady_clock;
  Team team(pool, pool.threads);
  double best = 0;
  for (int run = 0; run < 50; ++run) {
    std::atomic<Index> flops = 0;
    const Clock::time_point start = Clock::now();
    team.for_each(team.size(), [&](Index) {
      flops += static_cast<Index>(settings.kernels<float>().spin_fma(2'000'000));
    });
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace jaxrnn
