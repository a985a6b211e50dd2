// This CPU's cache, its floating-point mode, and how it waits.

#pragma once

#include "base/types.h"

namespace jaxrnn {

// The size of one core's L2 cache.
Index l2_bytes();

// Flushes denormals to zero on this thread while it lives, as XLA does in its own loops. Gradients
// that decay over a long sequence would otherwise stall the CPU.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  std::uint64_t previous_;
};

// Tells the CPU that this thread is in a waiting loop.
inline void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace jaxrnn
