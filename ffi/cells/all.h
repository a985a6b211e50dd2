// The list of cells. A new cell needs its header included here and its name in AllCells.

#pragma once

#include "cells/gru.h"
#include "cells/lstm.h"
#include "cells/simple.h"

namespace jaxrnn {

template <class... Cells>
struct CellList {
  static constexpr int kCount = sizeof...(Cells);
  static constexpr CellSpec kSpecs[] = {Cells::kSpec...};
};

using AllCells = CellList<Lstm<false, false>, Lstm<true, false>, Lstm<false, true>,
                          Lstm<true, true>, Gru, ClassicGru, SimpleRnn, Dense>;

inline constexpr auto& kCellSpecs = AllCells::kSpecs;

}  // namespace jaxrnn
