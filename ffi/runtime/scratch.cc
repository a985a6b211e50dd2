#include "runtime/scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <tuple>
#include <utility>

namespace jaxrnn {
namespace {

using Block = Scratch::Block;

constexpr Index kHugePage = 2 << 20;
constexpr Index kMaxCachedBytes = 256 << 20;
constexpr Index kMaxRequestBytes = Index{1} << 56;

// Under a sanitizer each request gets an allocation of its exact size, filled with NaN.
#ifdef JAXRNN_EXACT_SCRATCH
constexpr bool kExact = true;
#else
constexpr bool kExact = false;
#endif

Block allocate(Index size, Index alignment) {
  void* address = nullptr;
  if (posix_memalign(&address, alignment, size) != 0) throw std::bad_alloc();
  return {static_cast<char*>(address), size};
}

const void* this_thread() {
  thread_local char marker;
  return &marker;
}

class BlockCache {
 public:
  // The smallest block that is large enough, and of those one that this thread had before.
  Block take(Index size) {
    const auto rank = [size, me = this_thread()](const Block& block) {
      return std::tuple(block.size < size, block.size, block.last_user != me);
    };
    {
      const std::lock_guard lock(mutex_);
      const auto best = std::ranges::min_element(blocks_, {}, rank);
      if (best != blocks_.end() && best->size >= size) return remove(best);
    }
    const Block block = allocate(round_up(size, kHugePage), kHugePage);
    advise_huge_pages(block.address, block.size);
    return block;
  }

  // Makes room by dropping the blocks that have lain unused the longest.
  void give_back(Block block) {
    if (block.size > kMaxCachedBytes) return std::free(block.address);
    const std::lock_guard lock(mutex_);
    while (bytes_ + block.size > kMaxCachedBytes) std::free(remove(blocks_.begin()).address);
    block.last_user = this_thread();
    blocks_.push_back(block);
    bytes_ += block.size;
  }

  // Never destroyed, since XLA's threads may outlive static objects.
  static BlockCache& instance() {
    static BlockCache* const cache = new BlockCache;
    return *cache;
  }

 private:
  // With room for as many blocks as there can be, giving one back cannot throw.
  BlockCache() { blocks_.reserve(kMaxCachedBytes / kHugePage); }

  Block remove(std::vector<Block>::iterator position) {
    const Block block = *position;
    blocks_.erase(position);
    bytes_ -= block.size;
    return block;
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;
  Index bytes_ = 0;
};

}  // namespace

Scratch::~Scratch() {
  for (const Block& block : blocks_) {
    kExact ? std::free(block.address) : BlockCache::instance().give_back(block);
  }
}

void* Scratch::take_bytes(Index count, Index element_size) {
  if (count > kMaxRequestBytes / element_size) throw std::bad_alloc();
  const Index bytes = std::max<Index>(count * element_size, 1);
  // Pairs of lines, as CPUs fetch them together and threads write to neighbouring requests.
  const Index padded = round_up(bytes, 2 * kCacheLine);
  if (!kExact && padded <= left_) {
    left_ -= padded;
    return std::exchange(next_, next_ + padded);
  }

  blocks_.reserve(blocks_.size() + 1);
  blocks_.push_back(kExact ? allocate(bytes, kCacheLine) : BlockCache::instance().take(padded));
  const Block& block = blocks_.back();
  if (kExact) return std::memset(block.address, 0xff, bytes);
  if (block.size - padded > left_) {
    next_ = block.address + padded;
    left_ = block.size - padded;
  }
  return block.address;
}

void advise_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  const auto start = reinterpret_cast<Index>(address);
  const Index first = round_up(start, kHugePage), end = (start + bytes) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace jaxrnn
