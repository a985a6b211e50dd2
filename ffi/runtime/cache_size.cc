#include "runtime/cache_size.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string_view>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace jaxrnn {
namespace {

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// From a mask such as "00000000,000000f0". At least one.
Index cpus_in_mask(const std::string& path) {
  Index count = 0;
  for (const char digit : first_word(path)) {
    const std::size_t value = std::string_view("0123456789abcdef").find(digit);
    if (value != std::string_view::npos) count += std::popcount(value);
  }
  return std::max<Index>(count, 1);
}

Index l2_bytes_of(const std::string& cpu) {
  for (int index = 0;; ++index) {
    const std::string cache = cpu + "/cache/index" + std::to_string(index);
    const std::string level = first_word(cache + "/level");
    if (level.empty()) return 0;
    if (level != "2" || first_word(cache + "/type") == "Instruction") continue;
    std::int32_t kibibytes = 0;
    std::ifstream(cache + "/size") >> kibibytes;
    const Index cores =
        cpus_in_mask(cache + "/shared_cpu_map") / cpus_in_mask(cpu + "/topology/thread_siblings");
    return Index{kibibytes} * 1024 / std::max<Index>(cores, 1);
  }
}

#if defined(__APPLE__)
// Some of these numbers have 32 bits and some 64. Apple's CPUs are little-endian.
Index system_number(const char* name) {
  std::int64_t value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}
#endif

}  // namespace

Index l2_bytes_in_sysfs(const std::string& folder) {
  // The file is a list of ranges, such as "0-3,8-11", and ends with the highest number.
  const std::string present = first_word(folder + "/present");
  const long last = std::strtol(present.c_str() + (present.find_last_of("-,") + 1), nullptr, 10);
  Index most = 0;
  for (long cpu = 0; cpu <= last; ++cpu) {
    most = std::max(most, l2_bytes_of(folder + "/cpu" + std::to_string(cpu)));
  }
  return most;
}

Index reported_l2_bytes() {
#if defined(__APPLE__)
  // Level 0 is the performance cores. hw.l2cachesize is the efficiency cores', if there are any.
  const Index cluster = system_number("hw.perflevel0.l2cachesize");
  const Index cores = system_number("hw.perflevel0.cpusperl2");
  return cluster > 0 && cores > 0 ? cluster / cores : system_number("hw.l2cachesize");
#else
#if defined(__x86_64__) && defined(_SC_LEVEL2_CACHE_SIZE)
  // glibc asks the CPU itself, which it can do only here.
  if (const Index bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return l2_bytes_in_sysfs("/sys/devices/system/cpu");
#endif
}

}  // namespace jaxrnn
