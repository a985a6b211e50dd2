// Working memory for the length of one pass.
//
// Fresh pages cost about half a millisecond for each megabyte, as much as a small layer's whole
// pass. So scratch comes from a process-wide cache of large blocks, on huge pages where there are
// any. The cache is bounded; what does not fit goes back to the system.

#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "base/types.h"

namespace jaxrnn {

class Scratch {
 public:
  Scratch() = default;
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Uninitialised, and aligned to a cache line. Throws std::bad_alloc.
  template <class Element>
  Element* take(Index count) {
    static_assert(std::is_trivially_destructible_v<Element>);
    return static_cast<Element*>(take_bytes(count, sizeof(Element)));
  }

  template <class Element>
  Element* take_zeros(Index count) {
    Element* elements = take<Element>(count);
    std::memset(elements, 0, count * sizeof(Element));
    return elements;
  }

  struct Block {
    char* address = nullptr;
    Index size = 0;
    const void* last_user = nullptr;  // the thread whose caches may still hold it
  };

 private:
  void* take_bytes(Index count, Index element_size);

  std::vector<Block> blocks_;
  char* next_ = nullptr;
  Index left_ = 0;
};

// A row stride for `columns` elements of T: whole cache lines, and an odd number of them, so that
// successive rows do not compete for the same cache sets.
template <class T>
constexpr Index padded_stride(Index columns) {
  constexpr Index kLine = kCacheLine / sizeof(T);
  return (ceil_div(columns, kLine) | 1) * kLine;
}

// Asks for huge pages under a large array that is about to be written. XLA maps such arrays afresh
// for every call, and small pages take several times as long to fault in.
void advise_huge_pages(void* address, Index bytes);

}  // namespace jaxrnn
