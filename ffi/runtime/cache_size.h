// Asks the system how much L2 cache a core has.
//
// Where cores differ, the answer is for the fastest kind, since that is where busy threads run.
// Where a cluster of cores shares a cache, it is one core's part.

#pragma once

#include <string>

#include "base/types.h"

namespace jaxrnn {

// Zero if the system does not say.
Index reported_l2_bytes();

// The same from a folder like Linux's /sys/devices/system/cpu.
Index l2_bytes_in_sysfs(const std::string& folder);

}  // namespace jaxrnn
