// One pass on one device: its arrays as views, its scratch, and copies and products between them.
//
// Every launch and product covers all groups. Products are taken in the accumulation type T, as on
// the CPU, so matrices of a half type go through scratch.

#pragma once

#include "cuda/scalar.h"
#include "cuda/timeline.h"

namespace jaxrnn::cuda {

template <class T>
struct Copy {
  View from, to;

  JAXRNN_INLINE void operator()(Point p) const { store(to, p, load<T>(from, p)); }
};

// Copies between the order of x and that of the tape, with zeros at skipped steps: those rows of x
// may hold anything, and 0 * NaN is NaN.
template <class T, bool kToTape>
struct Reorder {
  Timeline timeline;
  View from, to;

  JAXRNN_INLINE void operator()(Point on_tape) const {
    const Index t = on_tape.row / timeline.rows;
    const Point p = {on_tape.group, on_tape.row % timeline.rows, on_tape.column};
    const Point in_sequence = timeline.in_sequence(t, p);
    const T value = timeline.runs(t, p) ? load<T>(from, kToTape ? in_sequence : on_tape) : 0;
    store(to, kToTape ? on_tape : in_sequence, value);
  }
};

struct Factor {
  View view;
  bool transposed = false;
};

struct Product {
  Index rows, columns, depth;
  Factor left, right;
};

template <class T, class Device>
struct Job {
  Job(Pass pass, const Groups& groups, Device& device)
      : groups(groups), problem(groups.first), timeline(pass, groups), device(device) {}

  View operand(Array array) const {
    return {problem.in[array], width(array), groups.in_strides[array]};
  }
  View result(Array array) const {
    return {problem.out[array], width(array), groups.out_strides[array]};
  }

  // The stage's columns of the recurrent kernel or the projection.
  View stage_operand(const StageSpec& stage) const {
    return operand(matrix_of(stage)).from(0, stage.first_gate * problem.hidden_size);
  }
  View stage_result(const StageSpec& stage) const {
    return result(matrix_of(stage)).from(0, stage.first_gate * problem.hidden_size);
  }

  Index all_rows() const { return problem.steps * problem.rows; }

  View scratch(Index rows, Index columns, DType dtype = kDTypeOf<T>, bool shared = false) const {
    void* address = device.take((shared ? 1 : groups.count) * rows * columns * size_of(dtype));
    return {{address, dtype}, columns, shared ? 0 : rows * columns};
  }

  template <class Body>
  void launch(Index rows, Index columns, const Body& body, bool shared = false) const {
    const Grid grid = {shared ? 1 : groups.count, rows, columns};
    if (grid.size() > 0) device.launch(grid, body);
  }

  // An absent `from` is zero, and an absent `to` is not wanted.
  void copy(View from, View to, Index rows, Index columns) const {
    if (to) launch(rows, columns, Copy<T>{from, to}, to.group_stride == 0);
  }

  View widened(View view, Index rows, Index columns) const {
    if (view.data.dtype == kDTypeOf<T>) return view;
    const View wide = scratch(rows, columns, kDTypeOf<T>, view.group_stride == 0);
    copy(view, wide, rows, columns);
    return wide;
  }

  void multiply(const Product& product, View to) const {
    const auto& [rows, columns, depth, left, right] = product;
    if (rows == 0) return;
    if (depth == 0) return copy({}, to, rows, columns);
    const bool narrow = size_of(to.data.dtype) == 2;
    const View sums = narrow ? scratch(rows, columns) : to;
    // BLAS sees the transpose of each row-major matrix, so it takes the factors in the other order.
    device.gemm({.groups = groups.count,
                 .m = columns,
                 .n = rows,
                 .k = depth,
                 .a = right.view,
                 .b = left.view,
                 .c = sums,
                 .transpose_a = right.transposed,
                 .transpose_b = left.transposed});
    if (narrow) copy(sums, to, rows, columns);
  }

  const Groups& groups;
  const Problem& problem;
  const Timeline timeline;
  Device& device;

 private:
  Index width(Array array) const {
    using enum Array;
    if (array == kX) return problem.input_size;
    if (array == kTape) return problem.record_size();
    if (array == kY || array == kH) return problem.output_size;
    if (array == kC || array == kVectors) return problem.hidden_size;
    return problem.columns_of(array);
  }
};

}  // namespace jaxrnn::cuda
