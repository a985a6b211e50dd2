// Long tasks that are split while they run, for threads that finish at different times.
//
// Cores differ in speed, wake late or are shared with other work. So a thread that has run out of
// tasks says so, and one that is still busy gives it a part of its own.

#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"
#include "runtime/waiter.h"

namespace jaxrnn {

template <class Task>
class Handover {
 public:
  // `run` must be called this many times.
  explicit Handover(Index tasks) : unstarted_(tasks), unfinished_(tasks) {}

  // Calls body(task). If all tasks have begun by then, it goes on with what the others give away.
  template <class Body>
  void run(Task first, const Body& body) {
    --unstarted_;
    for (std::optional<Task> task = std::move(first); task; task = ask()) {
      const Ending ending = {unfinished_};
      body(*task);
    }
  }

  // For a task to call now and then. If a thread is idle, it gets what split() returns.
  template <class Split>
  void offer(const Split& split) {
    if (idle_.load(std::memory_order_relaxed) <= 0) return;
    const std::lock_guard lock(mutex_);
    if (idle_ <= 0) return;
    offers_.push_back(split());
    has_offers_ = true;
    ++unfinished_;
    --idle_;
  }

 private:
  struct Ending {
    std::atomic<Index>& unfinished;
    ~Ending() { --unfinished; }
  };

  std::optional<Task> ask() {
    if (unstarted_ > 0) return std::nullopt;
    ++idle_;
    for (Waiter waiter; unfinished_ > 0; waiter.wait()) {
      if (!has_offers_) continue;
      const std::lock_guard lock(mutex_);
      if (offers_.empty()) continue;
      std::optional<Task> task = std::move(offers_.back());
      offers_.pop_back();
      has_offers_ = !offers_.empty();
      return task;
    }
    return std::nullopt;
  }

  alignas(2 * kCacheLine) std::atomic<Index> unstarted_;
  std::atomic<Index> unfinished_;
  std::atomic<Index> idle_ = 0;  // threads that wait, less the offers that wait for them
  std::atomic<bool> has_offers_ = false;
  std::mutex mutex_;
  std::vector<Task> offers_;
};

}  // namespace jaxrnn
