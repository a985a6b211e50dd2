// Runs a cell's pointwise maths over a tile, a vector of units at a time.

#pragma once

#include "kernels/kernels.h"
#include "kernels/storage.h"

namespace jaxrnn::JAXRNN_ISA {

// The `unit` that cells/spec.h describes. Scratch is padded to whole vectors; the tape and y are
// not, so those are touched in only `count` lanes.
template <class T, class Cell, int kFirstGate>
struct Unit {
  using Value = Vec<T>;

  const CellContext<T>& context;
  const Visit<T>& visit;
  const T* inputs;
  const T* products;
  Index gate_stride;
  Index in_tile;  // the unit's place in the tile
  Index index;    // and in the layer
  int count;

  JAXRNN_INLINE const Activation& activation() const { return context.activation; }

  JAXRNN_INLINE Value input(int gate) const {
    return Value::load(inputs + gate * gate_stride + in_tile);
  }
  JAXRNN_INLINE Value product(int gate = kFirstGate) const {
    return Value::load(products + (gate - kFirstGate) * gate_stride + in_tile);
  }
  JAXRNN_INLINE Value vector(int i) const { return Value::load(context.vectors + in_slot(i)); }

  JAXRNN_INLINE Value state(int slot) const { return Value::load(visit.before + in_slot(slot)); }
  JAXRNN_INLINE Value kept(int slot) const { return Value::load(visit.after + in_slot(slot)); }
  JAXRNN_INLINE void set(int slot, Value value) const { value.store(visit.after + in_slot(slot)); }

  JAXRNN_INLINE Value saved(int field) const { return Value::load(in_record(field), count); }
  JAXRNN_INLINE void save(int field, Value value) const {
    if (visit.record) value.store(in_record(field), count);
  }

  JAXRNN_INLINE Value dy() const {
    return with_storage<T>(context.y_dtype, [&]<class Storage>(Storage) JAXRNN_INLINE_LAMBDA {
      return Storage::load(static_cast<typename Storage::Element*>(visit.y) + index, count);
    });
  }
  JAXRNN_INLINE void emit(Value h) const {
    if constexpr (Cell::kSpec.states > 0) set(kH, h);
    with_storage<T>(context.y_dtype, [&]<class Storage>(Storage) JAXRNN_INLINE_LAMBDA {
      Storage::store(h, static_cast<typename Storage::Element*>(visit.y) + index, count);
    });
  }

 private:
  JAXRNN_INLINE Index in_slot(int slot) const { return slot * context.slot_stride + index; }
  JAXRNN_INLINE T* in_record(int field) const {
    return visit.record + index +
           Cell::kSpec.field_offset(field, context.hidden_size, context.output_size);
  }
};

template <class T, class Cell, int kStage, bool kForward>
void epilogue(const CellContext<T>& shared_context, const Tile<T>& tile) {
  // Local copies, which the compiler knows that no store changes.
  const CellContext<T> context = shared_context;
  const Range units = tile.units;
  const Index gate_stride = round_up(units.count, Vec<T>::kLanes);
  for (Index row = 0; row < tile.rows; ++row) {
    const Visit<T> visit = tile.visits[row];
    const T* inputs = tile.inputs + row * tile.input_stride;
    const T* products = tile.products ? tile.products[row] : nullptr;
    for_each_vector<T>(units.count, [&](Index i, int count) JAXRNN_INLINE_LAMBDA {
      Unit<T, Cell, Cell::kSpec.stage[kStage].first_gate> unit{
          context, visit, inputs, products, gate_stride, i, units.first + i, count};
      if constexpr (kForward) {
        Cell::forward(Stage<kStage>(), unit);
      } else {
        Cell::backward(Stage<kStage>(), unit);
      }
    });
  }
}

template <class T, class Cell>
constexpr CellKernels<T> cell_kernels() {
  constexpr int kLast = Cell::kSpec.stages == 2 ? 1 : 0;
  return {{epilogue<T, Cell, 0, true>, epilogue<T, Cell, kLast, true>},
          {epilogue<T, Cell, 0, false>, epilogue<T, Cell, kLast, false>}};
}

}  // namespace jaxrnn::JAXRNN_ISA
