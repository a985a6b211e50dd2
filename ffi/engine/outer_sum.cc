#include "engine/outer_sum.h"

#include <algorithm>

#include "runtime/paths.h"
#include "runtime/scratch.h"

namespace jaxrnn {
namespace {

// A block packs its rows and its columns for every block of steps, so the larger it is, the less
// that weighs. These sizes bring it down to a few percent.
constexpr Index kMaxBlockRows = 520;
constexpr Index kMaxBlockColumns = 1024;
constexpr Index kMinBlockSide = 48;

// A small result over many steps has too few blocks. Then the steps are shared out too, in
// *segments* whose sums are added at the end. Their number depends on the shape alone.
constexpr Index kMinSegmentSteps = 512;
constexpr Index kMaxSegments = 64;
constexpr Index kMaxPartialSums = 1 << 19;

template <class T>
class Summer {
 public:
  Summer(const OuterSum& sum, const Settings& settings, int threads)
      : sum_(sum),
        settings_(settings),
        kernels_(settings.kernels<T>()),
        all_rows_{0, sum.rows()},
        all_columns_{0, sum.columns} {
    const Index affordable = kMaxPartialSums / (all_rows_.count * sum.columns);
    const Index most = std::min({sum.steps / kMinSegmentSteps, affordable, kMaxSegments});
    while (!sum.continues && 2 * segments_ <= most) segments_ *= 2;

    row_parts_ = ceil_div(all_rows_.count, kMaxBlockRows);
    column_parts_ = ceil_div(sum.columns, kMaxBlockColumns);
    note_path(Path::kSegments, segments_ > 1);
    note_path(Path::kResultBlocks, row_parts_ > 1 && column_parts_ > 1);

    // Cut the longer side again until less than a tenth of the threads' time is idle.
    const Index min_side = settings.use_all_threads ? 1 : kMinBlockSide;
    while (10 * items() <= 9 * round_up(items(), threads)) {
      const Index rows = all_rows_.count / row_parts_, columns = sum.columns / column_parts_;
      if (std::max(rows, columns) <= min_side) break;
      ++(rows > columns ? row_parts_ : column_parts_);
    }
  }

  void run(Team& team) const {
    Scratch scratch;
    const Index stride = padded_stride<T>(sum_.columns), size = all_rows_.count * stride;
    T* partial = segments_ > 1 ? scratch.take<T>(segments_ * size) : nullptr;

    team.for_each(items(), [&](Index item) {
      const Index segment = item / (row_parts_ * column_parts_);
      const Range rows = all_rows_.part(item / column_parts_ % row_parts_, row_parts_);
      const Range columns = all_columns_.part(item % column_parts_, column_parts_, kLineUnits<T>);
      if (rows.count == 0 || columns.count == 0) return;
      const Range steps = Range{0, sum_.steps}.part(segment, segments_);
      Scratch own;
      if (sum_.continues) {
        const Matrix c = sum_.parts[0].result.from(rows.first, columns.first);
        return multiply(rows, columns, steps, c.data.as<T>(), c.stride, false, own);
      }
      if (partial) {
        T* c = partial + segment * size + rows.first * stride + columns.first;
        return multiply(rows, columns, steps, c, stride, false, own);
      }
      const Index c_stride = padded_stride<T>(columns.count);
      T* c = own.take<T>(rows.count * c_stride);
      const bool direct =
          sum_.parts[0].result.data.dtype == kDTypeOf<T> && columns.count % kernels_.lanes == 0;
      multiply(rows, columns, steps, c, c_stride, direct, own);
      if (!direct) store(rows, columns, c, c_stride);
    });
    if (!partial) return;

    team.for_each(team.size(), [&](Index part) {
      const Range rows = all_rows_.part(part, team.size());
      T* total = partial + rows.first * stride;
      for (Index segment = 1; segment < segments_; ++segment) {
        const T* more = total + segment * size;
        for (Index i = 0; i < rows.count * stride; ++i) total[i] += more[i];
      }
      store(rows, all_columns_, total, stride);
    });
  }

 private:
  Index items() const { return segments_ * row_parts_ * column_parts_; }

  // Calls body(part, its own rows, where they begin in `rows`) for the parts that `rows` touch.
  template <class Body>
  void for_each_part(Range rows, const Body& body) const {
    Index start = 0;
    for (const OuterSum::Part& part : sum_.parts) {
      const Range both = rows.overlap({start, part.rows});
      if (both.count > 0)
        body(part, Range{both.first - start, both.count}, both.first - rows.first);
      start += part.rows;
    }
  }

  void store(Range rows, Range columns, const T* c, Index stride) const {
    for_each_part(rows, [&](const OuterSum::Part& part, Range own, Index row) {
      kernels_.store(c + row * stride, stride, own.count, columns.count,
                     part.result.from(own.first, columns.first));
    });
  }

  void multiply_into_results(const Product<T>& whole, Range rows, Index column) const {
    for_each_part(rows, [&](const OuterSum::Part& part, Range own, Index row) {
      Product<T> product = whole;
      product.a += row;
      product.rows = own.count;
      product.c = part.result.from(own.first, column).data.as<T>();
      product.c_stride = part.result.stride;
      if (product.addend) product.addend += row * product.addend_stride;
      kernels_.multiply(product);
    });
  }

  // The sums go to c. If `direct`, those of the last block go straight to the results.
  void multiply(Range rows, Range columns, Range steps, T* c, Index c_stride, bool direct,
                Scratch& scratch) const {
    const Index blocks = std::max<Index>(ceil_div(steps.count, depth_block(settings_)), 1);
    const Index deepest = ceil_div(steps.count, blocks), width = kernels_.lanes;
    const Index slabs = ceil_div(columns.count, cached_columns<T>(deepest, settings_));

    const Index a_stride = padded_stride<T>(deepest);
    T* a = scratch.take<T>(rows.count * a_stride);
    const T** a_rows = scratch.take<const T*>(rows.count);
    for (Index i = 0; i < rows.count; ++i) a_rows[i] = a + i * a_stride;
    const Index panel_stride = padded_stride<T>(deepest * width);
    const Index panels = ceil_div(ceil_div(columns.count, width), slabs);
    const Panels<T> b = {scratch.take<T>(panels * panel_stride), panel_stride};

    for (Index block = 0; block < blocks; ++block) {
      const Range terms = steps.part(block, blocks);
      for_each_part(rows, [&](const OuterSum::Part& part, Range own, Index row) {
        if (!part.operand.data) return void(std::fill_n(a + row * a_stride, terms.count, T{1}));
        kernels_.transpose(part.operand.from(terms.first, own.first), terms.count, own.count,
                           a + row * a_stride, a_stride);
      });
      for (Index slab = 0; slab < slabs; ++slab) {
        const Range own = columns.part(slab, slabs, width);
        kernels_.pack(sum_.gradient.from(terms.first, own.first), terms.count, own.count, b, 0);

        T* sums = c + (own.first - columns.first);
        const Product<T> product = {.a = a_rows,
                                    .rows = rows.count,
                                    .spans = {{0, terms.count}},
                                    .b = b,
                                    .columns = round_up(own.count, kernels_.lanes),
                                    .c = sums,
                                    .c_stride = c_stride,
                                    .addend = block > 0 || sum_.continues ? sums : nullptr,
                                    .addend_stride = c_stride,
                                    .c_is_far = true};
        if (direct && block + 1 == blocks) {
          multiply_into_results(product, rows, own.first);
        } else {
          kernels_.multiply(product);
        }
      }
    }
  }

  const OuterSum& sum_;
  const Settings& settings_;
  const Kernels<T>& kernels_;
  const Range all_rows_;
  const Range all_columns_;
  Index segments_ = 1;
  Index row_parts_ = 1;
  Index column_parts_ = 1;
};

}  // namespace

template <class T>
void compute(const OuterSum& sum, const Settings& settings, Team& team) {
  Summer<T>(sum, settings, team.size()).run(team);
}

template void compute<float>(const OuterSum&, const Settings&, Team&);
template void compute<double>(const OuterSum&, const Settings&, Team&);

}  // namespace jaxrnn
