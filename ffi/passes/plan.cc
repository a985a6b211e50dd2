#include "passes/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/quantized.h"
#include "runtime/machine.h"

namespace jaxrnn {
namespace {

constexpr double kGateCycles = 10;  // the epilogue, for one vector of one gate
constexpr Index kPageBytes = 4096;
constexpr Index kBlockRows = 96;

// One step of a recurrence, on average.
template <class T>
struct StepModel {
  const Kernels<T>& kernels;
  double steps;
  double rows;
  double fmas;  // in a cycle
  double weight_size;
  double input_weights = 0;
  double recurrent_weights = 0;
  double gate_values = 0;     // of one row
  double operand_values = 0;  // of one row
  int stages = 0;

  // For a thread that has `own_rows` rows and the fraction `share` of the columns.
  double cycles(double own_rows, double share) const {
    const double bytes = share * recurrent_weights * weight_size;
    const double strips = std::ceil(own_rows / kernels.tile_rows);
    const double recurrent =
        std::max(own_rows * share * recurrent_weights / fmas, strips * bytes / kL2BytesPerCycle);
    const double rest = input_weights / fmas + gate_values / kernels.lanes * kGateCycles;
    // R is read once for each block of rows, and W once for each chunk.
    const double trips = own_rows / kBlockRows;
    const double misses = std::ceil(trips) * missed(bytes) +
                          std::max(trips, 1 / steps) * missed(share * input_weights * weight_size);
    return recurrent + own_rows * share * rest + misses;
  }

  static double missed(double bytes) {
    return std::max(0.0, bytes - 0.75 * l2_bytes()) / kMissBytesPerCycle +
           std::max(0.0, bytes - kL2sInL3 * l2_bytes()) / kMemoryBytesPerCycle;
  }

  double by_rows(int threads) const { return cycles(std::ceil(rows / threads), 1); }

  double by_columns(int threads, Index slabs) const {
    const double own_rows = std::ceil(rows / row_parts(threads, slabs, std::ceil(rows)));
    const double meetings = stages * std::ceil(rows / kBlockRows);
    const double share = static_cast<double>(ceil_div(slabs, threads)) / slabs;
    const double exchange = own_rows * (1 - share) * operand_values * sizeof(T);
    return kUnevenness * cycles(own_rows, share) + exchange / kSharedBytesPerCycle +
           meetings * (kMeetingCycles + kMeetingCyclesPerThread * (threads - 2));
  }
};

template <class T>
StepModel<T> model_step(Pass pass, const Problem& p, Index visits, const Settings& settings) {
  const Kernels<T>& kernels = settings.kernels<T>();
  const double steps = std::max<Index>(p.steps, 1);
  StepModel<T> model{
      kernels, steps, visits / steps,
      kVectorFmasPerCycle * kernels.lanes * (p.quantized ? settings.isa->int8.speedup : 1),
      p.quantized ? 1.0 : sizeof(T)};
  if (pass == Pass::kForward || p.out[Array::kX])
    model.input_weights = 1.0 * p.input_size * p.gate_columns();
  if (pass == Pass::kForward) model.operand_values = p.input_size;
  model.gate_values = p.gate_columns();
  model.stages = p.cell->stages;
  for (int s = 0; s < p.cell->stages; ++s) {
    const StageSpec& stage = p.cell->stage[s];
    const double columns = stage.gates * p.units(stage);
    model.recurrent_weights += p.operand_size(stage) * columns;
    model.operand_values += pass == Pass::kForward ? p.operand_size(stage) : columns;
  }
  return model;
}

template <class T>
void choose_split(const StepModel<T>& model, const Problem& p, const Resources& resources,
                  Plan& plan) {
  const Settings& settings = resources.settings;
  const Index slabs = ceil_div(p.hidden_size, kLineUnits<T>);
  double best = settings.use_all_threads ? std::numeric_limits<double>::infinity()
                                         : p.steps * model.by_rows(1);
  const auto start_up = [&](int threads) {
    if (resources.pool.awake) return kBriefingCycles + kMeetingCyclesPerThread * (threads - 1);
    return kWakeCycles / 2 + kCallCycles * (threads - 1);
  };
  const auto consider = [&](int threads, bool split_rows, double step) {
    const double total = p.steps * step + start_up(threads);
    if (total >= best) return;
    best = total;
    plan.threads = threads;
    plan.split_rows = split_rows;
  };
  const int most = resources.pool.threads;
  for (int threads = settings.use_all_threads ? std::max(most, 2) : 2; threads <= most; ++threads) {
    if (start_up(threads) >= best) break;
    if (settings.split != Split::kColumns) consider(threads, true, model.by_rows(threads));
    if (settings.split != Split::kRows) consider(threads, false, model.by_columns(threads, slabs));
  }
}

// For one row, whether packing R saves more over all the steps than it costs.
template <class T>
bool packing_pays(const StepModel<T>& model, const Problem& p, int threads,
                  const Settings& settings) {
  const double bytes = model.recurrent_weights * sizeof(T), own = bytes / threads;
  // Unpacked, threads read whole pages, meet once more, and find nothing left in L2 if R overflows.
  const double row_bytes = p.gate_columns() * sizeof(T);
  const double readers =
      ceil_div(p.output_size, depth_block(settings)) * std::ceil(row_bytes / kPageBytes);
  const double meeting = threads > 1 ? kMeetingCycles + row_bytes / kSharedBytesPerCycle : 0;
  const double saved = std::max(0.0, bytes / readers - own) / kL2BytesPerCycle +
                       model.stages * meeting +
                       (own > l2_bytes() ? 0.75 * l2_bytes() : own / 8) / kMissBytesPerCycle;
  return p.steps * saved > own / kPackedBytesPerCycle;
}

// Slabs as wide as the cache allows, of nearly equal size and the same number for each thread.
template <class T>
Index choose_slab(Index depth, Index units, int gates, Packing packing, const Problem& p,
                  const Plan& plan, const Settings& settings) {
  const Index grain = std::max(kLineUnits<T>, p.quantized ? kQuadColumns : 1);
  if (settings.column_block > 0) return round_up(smaller(settings.column_block, units), grain);
  // A single strip of rows reads each weight once, so only a longer run through memory counts.
  const int stretch = packing == Packing::kNever ? 8 : plan.one_strip ? 4 : 1;
  // Of panels, the cache need only hold one gate and the next.
  const Index widest = cached_columns<T>(depth, settings) / (p.panel_width ? 2 : gates) * stretch;
  const Index grains = ceil_div(units, grain), sharers = plan.split_rows ? 1 : plan.threads;
  const Index share = ceil_div(grains, sharers), most = ceil_div(std::max(widest, grain), grain);
  // A little narrower is better than a slab that one thread has and another has not.
  for (Index size = smaller(most, share); sharers > 1 && 2 * size > most; --size) {
    if (share % size == 0) return size * grain;
  }
  return ceil_div(share, ceil_div(share, most)) * grain;
}

}  // namespace

template <class T>
Plan plan_recurrence(Pass pass, const Problem& p, Index visits, const Resources& resources) {
  const Settings& settings = resources.settings;
  const StepModel<T> model = model_step<T>(pass, p, visits, settings);
  Plan plan;
  choose_split(model, p, resources, plan);

  // While all weights stay in L2, so should the rows. The further out they are, the more rows it
  // takes to pay for a trip through them.
  const double weight_bytes = (model.input_weights + model.recurrent_weights) * model.weight_size;
  const double in_l2s = weight_bytes / (plan.split_rows ? 1 : plan.threads) / l2_bytes();
  plan.chunk_rows = or_else(settings.chunk_rows, in_l2s <= 0.5 ? 48 : in_l2s <= 8 ? 64 : 256);
  plan.row_blocks =
      ceil_div(p.rows, or_else(settings.row_block, in_l2s <= 8 ? kBlockRows : 2 * kBlockRows));
  if (plan.split_rows) plan.row_blocks = smaller(round_up(plan.row_blocks, plan.threads), p.rows);
  if (plan.split_rows && !settings.use_all_threads) {
    // Half as many rows must take clearly less time, and save more than the handing over costs.
    plan.least_rows_to_split = model.kernels.tile_rows;
    const double saved = model.cycles(2 * kBlockRows, 1) / (2 * kBlockRows) / 2;
    plan.least_visits_to_split = static_cast<Index>(kHandoverCycles / saved) + 1;
  }

  plan.overflows_l2 = in_l2s > 2 && model.stages > 0;
  plan.one_strip = model.rows <= model.kernels.tile_rows;

  if (plan.row_blocks == 1 && !p.panel_width) {
    if (p.steps == 1) plan.recurrent.packing = Packing::kOnUse;
    if (p.steps == 1 || visits <= plan.chunk_rows) plan.input.packing = Packing::kOnUse;
  }

  if (pass == Pass::kForward && p.rows == 1 && !p.quantized && !p.panel_width &&
      !packing_pays(model, p, plan.threads, settings)) {
    plan.recurrent.packing = Packing::kNever;
  }

  note_path(Path::kRecurrentUnpacked, plan.recurrent.packing == Packing::kNever);
  note_path(Path::kPackedOnUse, plan.recurrent.packing == Packing::kOnUse);
  note_path(Path::kPackedAhead, plan.recurrent.packing == Packing::kAhead && !p.panel_width);
  note_path(Path::kRowBlocks, plan.row_blocks > 1);
  note_path(plan.split_rows ? Path::kSplitRows : Path::kSplitColumns, plan.threads > 1);

  const auto slab = [&](Index depth, Index units, int gates, Packing packing) {
    return choose_slab<T>(depth, units, gates, packing, p, plan, settings);
  };
  if (pass == Pass::kForward) {
    // The epilogue reads xW and hR side by side, so they share their slabs.
    plan.input.slab_units = plan.recurrent.slab_units =
        slab(std::max(p.input_size, p.output_size), p.hidden_size, p.cell->gates,
             plan.recurrent.packing);
    plan.input.tight = plan.recurrent.tight =
        plan.input.slab_units >= p.hidden_size && !p.quantized && !p.panel_width &&
        !p.cell->projects() && plan.recurrent.packing == Packing::kAhead;
  } else {
    plan.input.slab_units = slab(p.gate_columns(), p.input_size, 1, plan.input.packing);
    plan.recurrent.slab_units = slab(p.gate_columns(), p.output_size, 1, plan.recurrent.packing);
  }
  return plan;
}

int threads_for_short_call(const Problem& p, const Resources& resources) {
  note_path(Path::kShortCall);
  note_path(Path::kInSeries, resources.pool.awake);
  const int most = resources.pool.threads;
  if (resources.settings.use_all_threads) return most;
  double weights = 1.0 * p.input_size * p.gate_columns();
  for (const StageSpec& stage : std::span(p.cell->stage, p.cell->stages)) {
    weights += 1.0 * p.operand_size(stage) * stage.gates * p.units(stage);
  }
  // Each visit reads the weights, and that is all the work.
  const double cycles = p.rows * p.steps * weights * size_of(p.dtype) / kL2BytesPerCycle;
  // A second thread must save more than it costs to brief.
  const bool awake = resources.pool.awake;
  if (cycles / 2 < p.steps * kBriefingCycles + (awake ? 0 : kWakeCycles / 2)) return 1;
  const double each = awake ? kBriefingCycles / 2 : kCallCycles;
  return static_cast<int>(std::clamp<double>(std::sqrt(cycles / each), std::min(most, 2), most));
}

int threads_across_groups(const Groups& groups, const Resources& resources) {
  if (groups.count <= 1) return 1;
  const Problem& p = groups.first;
  // Packing a weight costs about as much as using it for a few rows.
  const double each =
      (1.0 * p.rows * p.steps + 8) * (p.input_size + p.output_size) * p.gate_columns();
  const int within = threads_for<float>(each, resources);
  const Index across = smaller(threads_for<float>(each * groups.count, resources), groups.count);
  // Threads within a group are not quite as well used, so a last round that is partly idle is fine.
  const double speedup = static_cast<double>(groups.count) / ceil_div(groups.count, across);
  return speedup >= 0.8 * within ? static_cast<int>(across) : 1;
}

template Plan plan_recurrence<float>(Pass, const Problem&, Index, const Resources&);
template Plan plan_recurrence<double>(Pass, const Problem&, Index, const Resources&);

}  // namespace jaxrnn
