#include "engine/settings.h"

#include <mutex>

namespace jaxrnn {
namespace {

std::mutex settings_mutex;
Settings global_settings;

}  // namespace

Settings current_settings() {
  const std::lock_guard lock(settings_mutex);
  if (!global_settings.isa) global_settings.isa = available_instruction_sets().back();
  return global_settings;
}

void set_settings(const Settings& settings) {
  const std::lock_guard lock(settings_mutex);
  global_settings = settings;
}

}  // namespace jaxrnn
