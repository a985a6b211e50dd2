// Thread pools that behave as badly as XLA's is allowed to.

#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/team.h"

namespace jaxrnn {

class TestPool {
 public:
  // When a task starts. kAfterwards is when the pool ends, so never while the pass waits.
  enum Manner { kPrompt, kLate, kInline, kAfterwards };

  explicit TestPool(Manner manner) : manner_(manner) {}
  ~TestPool();

  Pool with_threads(int count);

 private:
  void schedule(std::function<void()> task);

  const Manner manner_;
  std::mutex mutex_;
  std::vector<std::thread> threads_;
  std::vector<std::function<void()>> held_;
};

}  // namespace jaxrnn
