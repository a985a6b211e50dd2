#include "engine/loop_plan.h"

namespace jaxrnn {
namespace {

constexpr Index kLeastSegmentRows = 4;  // a strip of the GEMM
constexpr Index kSegmentRows = 16;      // enough to pay for a trip through the weights
constexpr Index kMaxSegments = 16;
constexpr Index kMaxSumBytes = 16 << 20;
constexpr Index kBlockRows = 48;
constexpr Index kBlockBytes = 2 << 20;
constexpr Index kTileBytes = 16 << 10;
constexpr Index kMaxTileRows = 16;
constexpr Index kHistoryRows = 128;
constexpr Index kHistoryBytes = 8 << 20;

struct Work {
  double weights = 0;           // elements, in all products
  double sums = 0;              // elements, in all outer products
  double pointwise_cycles = 0;  // for one row
  double exchanged = 0;         // elements of one row that products read and write
  int meetings = 0;             // runs of products
};

template <class T>
Work measure(const Program& program, const Kernels<T>& kernels) {
  Work work;
  bool after_product = false;
  for (const Instruction& it : program.sections[kStep]) {
    if (it.is_product()) {
      work.weights += 1.0 * it.count * it.width;
      work.exchanged += it.count + it.width;
      work.meetings += !after_product;
    } else {
      const double each =
          it.kind == Kind::kPointwise ? kernels.operations()[it.operation].cycles : 2;
      const Index runs = it.kind == Kind::kPointwise ? it.count : 1;
      work.pointwise_cycles += runs * (2 + each * ceil_div(it.width, kernels.lanes));
    }
    after_product = it.is_product();
  }
  for (const Instruction& it : program.sections[kSums]) work.sums += 1.0 * it.count * it.width;
  return work;
}

// A power of two, which most numbers of threads divide.
Index segments_by_shape(Index rows, double sum_bytes) {
  if (rows < 2 * kLeastSegmentRows) return 1;
  Index segments = 2;
  while (2 * segments <= std::min(rows / kSegmentRows, kMaxSegments) &&
         2 * segments * sum_bytes <= kMaxSumBytes) {
    segments *= 2;
  }
  return segments;
}

}  // namespace

template <class T>
LoopPlan plan_loop(const Loop& loop, const Resources& resources) {
  const Settings& settings = resources.settings;
  const Kernels<T>& kernels = settings.kernels<T>();
  const Work work = measure(loop.program, kernels);
  const double fmas = kVectorFmasPerCycle * kernels.lanes;

  // One step of some rows, with a part of the columns.
  const auto step_cycles = [&](Index rows, int parts) {
    const double bytes = work.weights * sizeof(T) / parts;
    const double reading = ceil_div(rows, kernels.tile_rows) * bytes / kL2BytesPerCycle +
                           std::max(0.0, bytes - 0.75 * l2_bytes()) / kMissBytesPerCycle;
    const double meeting = work.meetings * kMeetingCycles +
                           rows * work.exchanged * sizeof(T) / 2 / kSharedBytesPerCycle;
    return std::max(rows * work.weights / fmas / parts, reading) +
           rows * (work.pointwise_cycles + work.sums / fmas / parts) + (parts > 1 ? meeting : 0);
  };
  const auto segments_for = [&](int threads) {
    return work.sums > 0 ? segments_by_shape(loop.rows, work.sums * sizeof(T))
                         : smaller(threads, loop.rows);
  };
  const auto total_cycles = [&](const LoopPlan& plan) {
    const int alongside = plan.splits_groups || plan.column_parts > 1 ? 1 : plan.threads;
    const double rounds = 1.0 * ceil_div(loop.groups, plan.splits_groups ? plan.threads : 1) *
                          ceil_div(plan.segments, alongside);
    const double waking = plan.threads > 1 ? kWakeCycles / 2 + kCallCycles * (plan.threads - 1) : 0;
    const Index rows = ceil_div(loop.rows, plan.segments);
    return waking + rounds * loop.steps * step_cycles(rows, plan.column_parts);
  };

  const int most = resources.pool.threads;
  LoopPlan plan = {.segments = segments_for(1)};
  const auto consider = [&](const LoopPlan& other) {
    const bool is_forced = settings.use_all_threads && plan.threads == 1;
    if (is_forced || total_cycles(other) < total_cycles(plan)) plan = other;
  };
  for (int threads = settings.use_all_threads ? std::max(most, 2) : 2; threads <= most; ++threads) {
    if (settings.split != Split::kColumns) {
      consider({.threads = threads, .splits_groups = true, .segments = segments_for(1)});
      consider({.threads = threads, .segments = segments_for(threads)});
    }
    if (settings.split != Split::kRows) {
      consider({.threads = threads, .column_parts = threads, .segments = segments_for(1)});
    }
  }

  const auto bytes_of = [&](Space space) {
    return std::max<Index>(loop.program.sizes[space], 1) * Index{sizeof(T)};
  };
  const Index rows = ceil_div(loop.rows, plan.segments);
  const Index fitting = std::clamp(kBlockBytes / bytes_of(kState), kLeastSegmentRows, kBlockRows);
  plan.block_rows = ceil_div(rows, ceil_div(rows, or_else(settings.row_block, fitting)));
  const Index in_l1 = std::clamp<Index>(kTileBytes / bytes_of(kTile), 1, kMaxTileRows);
  plan.tile_rows = ceil_div(plan.block_rows, ceil_div(plan.block_rows, in_l1));
  const Index history = or_else(
      settings.chunk_rows, std::clamp<Index>(kHistoryBytes / bytes_of(kHistory), 1, kHistoryRows));
  plan.history_steps = work.sums > 0 ? smaller(ceil_div(history, plan.block_rows), loop.steps) : 1;
  return plan;
}

template LoopPlan plan_loop<float>(const Loop&, const Resources&);
template LoopPlan plan_loop<double>(const Loop&, const Resources&);

}  // namespace jaxrnn
