// Runs a cell's pointwise maths over a tile, a few vectors of units at a time.

#pragma once

#include "cells/stages.h"
#include "kernels/bundle.h"
#include "kernels/storage.h"

namespace jaxrnn::JAXRNN_ISA {

// The `unit` that cells/spec.h describes. Scratch is padded to whole vectors; the tape and y are
// not, so those are touched in only `count` lanes.
template <class T, class Cell, int kFirstGate, int kVectors>
struct Unit {
  using Value = Bundle<T, kVectors>;
  static constexpr int kLanes = Vec<T>::kLanes;

  const CellContext<T>& context;
  const RowStep<T>& step;
  const T* inputs;
  const T* products;
  Index gate_stride;
  Index in_tile;  // the unit's place in the tile
  Index index;    // and in the layer
  int count;

  JAXRNN_INLINE const Activation& activation() const { return context.activation; }

  JAXRNN_INLINE Value input(int gate) const { return load(inputs + gate * gate_stride + in_tile); }
  JAXRNN_INLINE Value product(int gate = kFirstGate) const {
    return load(products + (gate - kFirstGate) * gate_stride + in_tile);
  }
  JAXRNN_INLINE Value vector(int i) const { return load(context.vectors + in_slot(i)); }

  JAXRNN_INLINE Value state(int slot) const { return load(step.before + in_slot(slot)); }
  JAXRNN_INLINE Value kept(int slot) const { return load(step.after + in_slot(slot)); }
  JAXRNN_INLINE void set(int slot, Value value) const { store(value, step.after + in_slot(slot)); }

  JAXRNN_INLINE Value saved(int field) const { return load(in_record(field), count); }
  JAXRNN_INLINE void save(int field, Value value) const {
    if (step.record) store(value, in_record(field), count);
  }

  JAXRNN_INLINE Value dy() const {
    return with_storage<T>(context.y_dtype, [&]<class Storage>(Storage) JAXRNN_INLINE_LAMBDA {
      return load<Storage>(static_cast<typename Storage::Element*>(step.y) + index, count);
    });
  }
  JAXRNN_INLINE void emit(Value h) const {
    if constexpr (Cell::kSpec.states > 0) set(kH, h);
    with_storage<T>(context.y_dtype, [&]<class Storage>(Storage) JAXRNN_INLINE_LAMBDA {
      store<Storage>(h, static_cast<typename Storage::Element*>(step.y) + index, count);
    });
  }

 private:
  template <class Storage = Stored<T, kDTypeOf<T>>>
  JAXRNN_INLINE static Value load(const typename Storage::Element* from, int lanes = kLanes) {
    return Value::of([&](int i)
                         JAXRNN_INLINE_LAMBDA { return Storage::load(from + i * kLanes, lanes); });
  }
  template <class Storage = Stored<T, kDTypeOf<T>>>
  JAXRNN_INLINE static void store(Value value, typename Storage::Element* to, int lanes = kLanes) {
    unrolled<kVectors>([&](int i) JAXRNN_INLINE_LAMBDA {
      Storage::store(value.parts[i], to + i * kLanes, lanes);
    });
  }

  JAXRNN_INLINE Index in_slot(int slot) const { return slot * context.slot_stride + index; }
  JAXRNN_INLINE T* in_record(int field) const {
    return step.record + index +
           Cell::kSpec.field_offset(field, context.hidden_size, context.output_size);
  }
};

template <class T, class Cell, int kStage, bool kForward>
void epilogue(const CellContext<T>& shared_context, const CellTile<T>& tile) {
  // Local copies, which the compiler knows that no store changes.
  const CellContext<T> context = shared_context;
  const Range units = tile.units;
  const Index gate_stride = tile.gate_stride;
  for (Index row = 0; row < tile.rows; ++row) {
    const RowStep<T> step = tile.steps[row];
    const T* inputs = tile.inputs + row * tile.input_stride;
    const T* products = tile.products ? tile.products[row] : nullptr;
    const auto run = [&]<int kVectors>(Index i, int count) JAXRNN_INLINE_LAMBDA {
      Unit<T, Cell, Cell::kSpec.stage[kStage].first_gate, kVectors> unit{
          context, step, inputs, products, gate_stride, i, units.first + i, count};
      if constexpr (kForward) {
        Cell::forward(Stage<kStage>(), unit);
      } else {
        Cell::backward(Stage<kStage>(), unit);
      }
    };
    // Four vectors at a time would no longer fit the registers.
    for_each_bundle<T, 2>(units.count, run);
  }
}

template <class T, class Cell>
constexpr CellKernels<T> cell_kernels() {
  constexpr int kLast = Cell::kSpec.stages == 2 ? 1 : 0;
  return {{epilogue<T, Cell, 0, true>, epilogue<T, Cell, kLast, true>},
          {epilogue<T, Cell, 0, false>, epilogue<T, Cell, kLast, false>}};
}

}  // namespace jaxrnn::JAXRNN_ISA
