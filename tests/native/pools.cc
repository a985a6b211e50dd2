#include "pools.h"

#include <chrono>

namespace jaxrnn {

TestPool::~TestPool() {
  threads_.emplace_back([this] {
    for (const auto& task : held_) task();
  });
  for (std::thread& thread : threads_) thread.join();
}

Pool TestPool::with_threads(int count) {
  return {count, [this](std::function<void()> task) { schedule(std::move(task)); }};
}

void TestPool::schedule(std::function<void()> task) {
  if (manner_ == kInline) return task();
  {
    const std::lock_guard lock(mutex_);
    if (manner_ == kAfterwards) return held_.push_back(std::move(task));
    const std::chrono::microseconds delay(manner_ == kLate ? 100 * (threads_.size() % 5) : 0);
    threads_.emplace_back([=] {
      std::this_thread::sleep_for(delay);
      task();
    });
  }
  // On a busy machine the caller would otherwise do all of a small problem by itself.
  if (manner_ == kPrompt) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

}  // namespace jaxrnn
