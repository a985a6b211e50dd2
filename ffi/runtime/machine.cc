#include "runtime/machine.h"

#include <algorithm>

#include "runtime/cache_size.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jaxrnn {

namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // flush results, and treat operands as zero
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

}  // namespace

Index l2_bytes() {
  static const Index bytes = [] {
    const Index reported = reported_l2_bytes();
    return reported > 0 ? std::clamp<Index>(reported, 256 << 10, 4 << 20) : 512 << 10;
  }();
  return bytes;
}

FlushDenormals::FlushDenormals() : previous_(float_mode()) {
  set_float_mode(previous_ | kFlushBits);
}
FlushDenormals::~FlushDenormals() { set_float_mode(previous_); }

}  // namespace jaxrnn
