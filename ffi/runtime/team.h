// Parallel loops on threads borrowed from someone else's pool.
//
// The pool promises nothing: a task may start late, never while we wait, or inline, and the caller
// may itself be one of the pool's threads. A barrier for a fixed number of threads would deadlock.
// So items of work are *claimed*, and the caller waits only for those that another thread has
// already begun. If no helper ever shows up, it does them all.
//
// Each thread first takes its own share of the items, which is the same share in every loop of that
// length, so its slice of the weights stays in its cache. Then it takes what the others have left.
// Waking a thread costs tens of microseconds and a step can take one, so between loops the helpers
// spin. They go back to the pool when the team ends, or after a while without work.

#pragma once

#include <functional>
#include <memory>

#include "core/types.h"

namespace jaxrnn {

struct Pool {
  int threads = 1;  // the caller included
  std::function<void(std::function<void()>)> schedule = nullptr;
};

// In which direction each thread goes through its share.
enum class Order { kAscending, kDescending };

class Team {
 public:
  Team() = default;  // the caller alone
  Team(const Pool& pool, int size);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return size_; }

  // Calls body(item, member) for each item in [0, count), and returns when all have ended. `member`
  // is below size(), and no two calls at once have the same. An exception from any is rethrown.
  template <class Body>
  void for_each(Index count, const Body& body, Order order = Order::kAscending) {
    if (size_ == 1 || count == 1) {
      for (Index i = 0; i < count; ++i) body(order == Order::kAscending ? i : count - 1 - i, 0);
    } else {
      run(count, {&body,
                  [](const void* erased, Index item, int member) {
                    (*static_cast<const Body*>(erased))(item, member);
                  },
                  order});
    }
  }

 private:
  struct Loop {
    const void* body;
    void (*call)(const void* body, Index item, int member);
    Order order;
  };
  class Shared;

  void run(Index count, const Loop& loop);

  const Pool* pool_ = nullptr;
  int size_ = 1;
  std::shared_ptr<Shared> shared_;  // A helper may start after the team is gone.
};

}  // namespace jaxrnn
