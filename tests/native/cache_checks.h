// A check of how the L2 size is read, on machines that exist only as files.

#pragma once

namespace jaxrnn {

// Prints the machines that are misread. Returns whether there are none.
bool check_l2_sizes_in_sysfs();

}  // namespace jaxrnn
