#include "cache_checks.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <vector>

#include "runtime/cache_size.h"

namespace jaxrnn {
namespace {

namespace fs = std::filesystem;

struct Cpu {
  const char* l2_size;  // null if the firmware does not give it
  const char* l2_sharers;
  const char* siblings;
};

void write(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << line << '\n';
}

bool is_read_as(Index kibibytes, const char* machine, const std::vector<Cpu>& cpus) {
  const fs::path root = fs::temp_directory_path() / ("jaxrnn-sysfs-" + std::to_string(getpid()));
  for (std::size_t i = 0; i < cpus.size(); ++i) {
    const fs::path cpu = root / ("cpu" + std::to_string(i));
    write(root / "present", i == 0 ? "0" : "0-" + std::to_string(i));
    write(cpu / "topology/thread_siblings", cpus[i].siblings);
    write(cpu / "cache/index0/level", "1");
    write(cpu / "cache/index0/size", "64K");
    write(cpu / "cache/index1/level", "2");
    write(cpu / "cache/index1/type", "Unified");
    write(cpu / "cache/index1/shared_cpu_map", cpus[i].l2_sharers);
    if (cpus[i].l2_size) write(cpu / "cache/index1/size", cpus[i].l2_size);
    write(cpu / "cache/index2/level", "3");
    write(cpu / "cache/index2/size", "32768K");
  }
  const Index bytes = l2_bytes_in_sysfs(root.string());
  fs::remove_all(root);
  if (bytes != kibibytes << 10) std::printf("%s: read an L2 of %td bytes\n", machine, bytes);
  return bytes == kibibytes << 10;
}

}  // namespace

bool check_l2_sizes_in_sysfs() {
  bool held = is_read_as(1024, "a cache for each core", {{"1024K", "1", "1"}});
  held &= is_read_as(512, "a cluster of eight", {{"4096K", "0000000f,000000f0", "10"}});
  held &= is_read_as(2048, "two threads on a core", {{"2048K", "3", "3"}, {"2048K", "3", "3"}});
  held &= is_read_as(768, "a small core first", {{"128K", "1", "1"}, {"768K", "2", "2"}});
  held &= is_read_as(0, "no size", {{nullptr, "1", "1"}});
  held &= is_read_as(0, "no sysfs", {});
  return held;
}

}  // namespace jaxrnn
