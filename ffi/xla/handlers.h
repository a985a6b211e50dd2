// The XLA FFI handlers for the CPU.

#pragma once

#include <utility>
#include <vector>

namespace jaxrnn {

// Each target's short name and handler: "fwd", "bwd" and "upd"; "fwd_pair", which is two calls of
// "fwd"; "scan", which runs a program; and "probe", which reports the threads that a pass may use
// and their float32 peak in flop/s.
std::vector<std::pair<const char*, void*>> cpu_handlers();

}  // namespace jaxrnn
