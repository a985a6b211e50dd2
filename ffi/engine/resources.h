// What a call may use, and what using it costs: the figures that every plan is made from.

#pragma once

#include <algorithm>
#include <cmath>

#include "engine/settings.h"
#include "runtime/machine.h"
#include "runtime/team.h"

namespace jaxrnn {

struct Resources {
  Settings settings;
  Pool pool;
};

// Costs in cycles, and rates per cycle. They are rough figures for server cores of recent years.
inline constexpr double kVectorFmasPerCycle = 2;
inline constexpr double kL2BytesPerCycle = 32;
inline constexpr double kL3BytesPerCycle = 14;      // the extra time for weights that are not in L2
inline constexpr double kMemoryBytesPerCycle = 12;  // and for those that are not in L3 either
inline constexpr double kL2sInL3 = 16;              // what a core can count on
inline constexpr double kSharedBytesPerCycle = 10;  // reading what another core has just written
inline constexpr double kPackedBytesPerCycle = 4;
inline constexpr double kUnevenness = 1.03;    // At a meeting, all wait for the slowest.
inline constexpr double kMeetingCycles = 700;  // for two threads to end a loop and start the next
inline constexpr double kMeetingCyclesPerThread = 100;
inline constexpr double kBriefingCycles =
    5000;  // for a thread that is awake to read what the call is
inline constexpr double kWakeCycles = 100'000;  // until a sleeping thread runs
inline constexpr double kCallCycles = 10'000;   // what waking it costs the caller
inline constexpr double kHandoverCycles = 20'000;

// Columns are shared out in whole cache lines, which are also whole vectors.
template <class T>
inline constexpr Index kLineUnits = kCacheLine / sizeof(T);

// A setting, or the model's choice where it is zero.
inline Index or_else(Index chosen, Index automatic) { return chosen > 0 ? chosen : automatic; }

// The terms of a sum that are added in registers.
inline Index depth_block(const Settings& settings) { return or_else(settings.depth_block, 256); }

// The columns of packed weights that stay in L2 together, while rows pass by.
template <class T>
Index cached_columns(Index depth, const Settings& settings) {
  const Index width = kLineUnits<T>;
  const Index block_bytes = std::clamp<Index>(depth, 1, depth_block(settings)) * sizeof(T);
  return std::max<Index>(l2_bytes() / 4 / block_bytes / width, 1) * width;
}

// How many threads pay for themselves on independent work of this many multiply-adds.
template <class T>
int threads_for(double multiply_adds, const Resources& resources) {
  const int most = resources.pool.threads;
  if (resources.settings.use_all_threads) return most;
  // cycles / threads + kCallCycles * threads is least at this square root.
  const double cycles = multiply_adds / kVectorFmasPerCycle / resources.settings.kernels<T>().lanes;
  if (cycles < kWakeCycles) return 1;
  return static_cast<int>(std::min<double>(std::sqrt(cycles / kCallCycles), most));
}

}  // namespace jaxrnn
