#include "runtime/machine.h"

#include <algorithm>

#include "runtime/cache_size.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jaxrnn {

namespace baseline {
extern const InstructionSet kInstructionSet;
}
namespace avx2 {
extern const InstructionSet kInstructionSet;
}
namespace avx512 {
extern const InstructionSet kInstructionSet;
extern const InstructionSet kWithVnni;
}  // namespace avx512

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

const std::vector<const InstructionSet*>& available_instruction_sets() {
  static const auto sets = [] {
    std::vector<const InstructionSet*> found = {&baseline::kInstructionSet};
    // These also check that the operating system saves the registers. Every CPU with AVX2 has F16C.
#ifdef JAXRNN_WITH_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(&avx2::kInstructionSet);
    }
#endif
#ifdef JAXRNN_WITH_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("fma")) {
      found.push_back(&avx512::kInstructionSet);
      if (__builtin_cpu_supports("avx512vnni")) found.push_back(&avx512::kWithVnni);
    }
#endif
    return found;
  }();
  return sets;
}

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
