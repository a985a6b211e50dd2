// Memory that will be needed soon, to be fetched while a product keeps the CPU busy.
//
// Epilogues are short bursts of work on data that is far out in memory, while a product
// is long and needs little. So every few terms of its sum, the GEMM asks for a line from a queue,
// and for a little of the weights that come next.

#pragma once

#include "base/types.h"

namespace jaxrnn {

// One long run of memory, spread over the whole of a product: it moves on by `pace` bytes at a
// time.
struct PrefetchRun {
  std::uintptr_t next = 0;
  Index pace = 0;

  JAXRNN_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    next += pace;
  }
};

// Many short runs.
class PrefetchQueue {
 public:
  // Beyond this, the first lines would leave L2 before they are used.
  static constexpr Index kCapacity = 4096;

  JAXRNN_INLINE void clear() { next_ = end_ = 0; }

  JAXRNN_INLINE bool is_empty() const { return next_ == end_; }

  // Lines that do not fit are dropped.
  JAXRNN_INLINE void add(const void* address, Index bytes) {
    const auto start = reinterpret_cast<std::uintptr_t>(address);
    const std::uintptr_t first = start / kCacheLine * kCacheLine;
    const Index count = smaller(ceil_div(start - first + bytes, kCacheLine), kCapacity - end_);
    for (Index i = 0; i < count; ++i) lines_[end_ + i] = first + i * kCacheLine;
    end_ += count;
  }

  struct Lines {
    const std::uintptr_t* first;
    Index count;
  };
  JAXRNN_INLINE Lines take(Index most) {
    const Lines lines = {lines_ + next_, smaller(most, end_ - next_)};
    next_ += lines.count;
    return lines;
  }

 private:
  Index next_;
  Index end_;
  std::uintptr_t lines_[kCapacity];
};

}  // namespace jaxrnn
