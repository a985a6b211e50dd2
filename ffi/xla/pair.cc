#include "xla/pair.h"

#include <algorithm>

#include "runtime/paths.h"

namespace jaxrnn {
namespace {

// More rows can be shared out among the threads, which then do not meet either.
constexpr Index kFewRowsPerThread = 4;

double recurrent_bytes(const Problem& p) {
  // Half types are widened as they are packed.
  const double each = p.quantized ? 1 : p.dtype == DType::kF64 ? sizeof(double) : sizeof(float);
  return each * p.output_size * p.gate_columns();
}

// With few rows, reading R at every step sets the pace.
double cycles(const Groups& groups) {
  return groups.count * groups.first.steps * recurrent_bytes(groups.first) / kL2BytesPerCycle;
}

bool pays_side_by_side(const Pair& pair, const Resources& resources) {
  const int threads = resources.pool.threads;
  if (threads < 2) return false;
  if (resources.settings.use_all_threads) return true;
  for (const Groups& groups : pair) {
    if (groups.count * groups.first.rows > kFewRowsPerThread * threads) return false;
    // In turn, each call has the caches of all the threads for its R.
    if (recurrent_bytes(groups.first) > 1.0 * (threads / 2) * l2_bytes()) return false;
  }
  const auto [shorter, longer] = std::minmax({cycles(pair[0]), cycles(pair[1])});
  if (2 * shorter < longer) return false;  // The shorter call's threads would stand idle.
  return shorter > (resources.pool.awake ? kBriefingCycles : kWakeCycles / 2);
}

}  // namespace

void run_pair(const Pair& pair, const Resources& resources) {
  const bool side_by_side = pays_side_by_side(pair, resources);
  note_path(Path::kSideBySide, side_by_side);
  Resources each = resources;
  if (side_by_side) {
    each.pool.threads /= 2;
    each.pool.awake = false;  // Only one team's helpers linger, and that is the team of two.
  }
  Team team(resources.pool, side_by_side ? 2 : 1);
  team.for_each(2, [&](Index call) { run_pass(Pass::kForward, pair[call], each); });
}

}  // namespace jaxrnn
