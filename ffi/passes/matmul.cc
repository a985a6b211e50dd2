#include "passes/matmul.h"

#include <algorithm>

#include "passes/plan.h"
#include "passes/weights.h"
#include "runtime/scratch.h"

namespace jaxrnn {
namespace {

// A block packs its rows and its columns for every depth block, so the larger it is, the less that
// weighs. These sizes bring it down to a few percent.
constexpr Index kMaxBlockRows = 516;
constexpr Index kMaxBlockColumns = 1024;
constexpr Index kMinBlockSide = 48;

// A weight's gradient can be small and very deep. Then the depth is shared out too, in *segments*
// whose results are added at the end. Their number depends on the shape alone, never on the
// threads.
constexpr Index kMinSegmentDepth = 512;
constexpr Index kMaxSegments = 64;
constexpr Index kMaxPartialSums = 1 << 19;

template <class T>
class Multiplier {
 public:
  Multiplier(const Matmul<T>& matmul, const Settings& settings, int threads)
      : m_(matmul),
        settings_(settings),
        kernels_(settings.kernels<T>()),
        all_rows_{0, matmul.rows + (matmul.column_sums ? 1 : 0)},
        all_columns_{0, matmul.columns} {
    if (m_.a.transposed) {
      const Index affordable = kMaxPartialSums / (all_rows_.count * m_.columns);
      const Index most = std::min({m_.depth / kMinSegmentDepth, affordable, kMaxSegments});
      while (2 * segments_ <= most) segments_ *= 2;
    }
    row_parts_ = ceil_div(all_rows_.count, kMaxBlockRows);
    column_parts_ = ceil_div(m_.columns, kMaxBlockColumns);
    // Cut the longer side again until the threads get equal shares, or many pieces each.
    const Index min_side = settings.use_all_threads ? 1 : kMinBlockSide;
    while (items() % threads != 0 && items() < 8 * threads) {
      const Index rows = all_rows_.count / row_parts_, columns = m_.columns / column_parts_;
      if (std::max(rows, columns) <= min_side) break;
      ++(rows > columns ? row_parts_ : column_parts_);
    }
  }

  void run(Team& team) const {
    Scratch scratch;
    const Index stride = padded_stride<T>(m_.columns), size = all_rows_.count * stride;
    T* partial = segments_ > 1 ? scratch.take<T>(segments_ * size) : nullptr;

    team.for_each(items(), [&](Index item, int) {
      const Index segment = item / (row_parts_ * column_parts_);
      const Range rows = all_rows_.part(item / column_parts_ % row_parts_, row_parts_);
      const Range columns =
          all_columns_.part(item % column_parts_, column_parts_, kernels_.panel_width);
      if (rows.count == 0 || columns.count == 0) return;
      const Range depth = Range{0, m_.depth}.part(segment, segments_);
      Scratch own;
      if (partial) {
        T* c = partial + segment * size + rows.first * stride + columns.first;
        return multiply(rows, columns, depth, c, stride, own);
      }
      const Index c_stride = padded_stride<T>(columns.count);
      T* c = own.take<T>(rows.count * c_stride);
      multiply(rows, columns, depth, c, c_stride, own);
      store(rows, columns, c, c_stride);
    });
    if (!partial) return;

    team.for_each(team.size(), [&](Index part, int) {
      const Range rows = all_rows_.part(part, team.size());
      T* total = partial + rows.first * stride;
      for (Index segment = 1; segment < segments_; ++segment) {
        const T* more = total + segment * size;
        for (Index i = 0; i < rows.count * stride; ++i) total[i] += more[i];
      }
      if (rows.count > 0) store(rows, all_columns_, total, stride);
    });
  }

 private:
  Index items() const { return segments_ * row_parts_ * column_parts_; }

  // Those of `rows` that are not the row of ones.
  Index real_rows(Range rows) const { return smaller(rows.end(), m_.rows) - rows.first; }

  void store(Range rows, Range columns, const T* c, Index stride) const {
    const Index real = real_rows(rows);
    kernels_.store(c, stride, real, columns.count, m_.result.from(rows.first, columns.first));
    if (real < rows.count) {
      kernels_.store(c + real * stride, 0, 1, columns.count, {m_.column_sums + columns.first});
    }
  }

  void multiply(Range rows, Range columns, Range depth, T* c, Index c_stride,
                Scratch& scratch) const {
    const Index blocks = std::max<Index>(ceil_div(depth.count, depth_block(settings_)), 1);
    const Index deepest = ceil_div(depth.count, blocks);
    const Index width = kernels_.panel_width;
    const Index slab =
        smaller(cached_columns<T>(deepest, settings_), round_up(columns.count, width));

    const Index a_stride = padded_stride<T>(deepest),
                panel_stride = padded_stride<T>(deepest * width);
    T* a = scratch.take<T>(rows.count * a_stride);
    const T** a_rows = scratch.take<const T*>(rows.count);
    for (Index i = 0; i < rows.count; ++i) a_rows[i] = a + i * a_stride;
    const Index real = real_rows(rows);
    if (real < rows.count) std::fill_n(a + real * a_stride, deepest, T{1});
    const Panels<T> b = {scratch.take<T>(slab / width * panel_stride), panel_stride};

    for (Index block = 0; block < blocks; ++block) {
      const Range terms = depth.part(block, blocks);
      if (real > 0) copy_a({rows.first, real}, terms, a, a_stride);
      for (Index first = 0; first < columns.count; first += slab) {
        const Index count = smaller(slab, columns.count - first);
        pack_b(terms, {columns.first + first, count}, b);
        kernels_.multiply({.a = a_rows,
                           .rows = rows.count,
                           .spans = {{0, terms.count}},
                           .b = b,
                           .columns = round_up(count, kernels_.lanes),
                           .c = c + first,
                           .c_stride = c_stride,
                           .addend = block > 0 ? c + first : nullptr,
                           .addend_stride = c_stride});
      }
    }
  }

  void copy_a(Range rows, Range terms, T* target, Index stride) const {
    const Matrix& a = m_.a.matrix;
    if (m_.a.transposed) {
      kernels_.transpose(a.from(terms.first, rows.first), terms.count, rows.count, target, stride);
    } else {
      kernels_.load(a.from(rows.first, terms.first), rows.count, terms.count, target, stride);
    }
  }

  void pack_b(Range terms, Range columns, Panels<T> target) const {
    const Matrix& b = m_.b.matrix;
    if (m_.b.transposed) {
      pack_transposed(kernels_, b.from(columns.first, terms.first), terms.count, columns.count,
                      target);
    } else {
      kernels_.pack(b.from(terms.first, columns.first), terms.count, columns.count, target, 0);
    }
  }

  const Matmul<T>& m_;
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
void Matmul<T>::run(const Settings& settings, Team& team) const {
  if (rows > 0 || column_sums) Multiplier<T>(*this, settings, team.size()).run(team);
}

template struct Matmul<float>;
template struct Matmul<double>;

}  // namespace jaxrnn
