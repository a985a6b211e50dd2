#include "team_checks.h"

#include <atomic>
#include <cstdio>
#include <vector>

#include "pools.h"
#include "runtime/handover.h"

namespace jaxrnn {

// The leader dawdles over its item, so that sooner or later the helper takes the other and throws.
bool check_exception_from_helper() {
  TestPool test_pool(TestPool::kPrompt);
  const Pool pool = test_pool.with_threads(2);
  std::atomic<bool> helper_came = false;
  try {
    Team team(pool, 2);
    for (int attempt = 0; attempt < 100'000; ++attempt) {
      team.for_each({}, 2, [&](const WorkItem& item) {
        if (item.member == 0) return std::this_thread::sleep_for(std::chrono::microseconds(200));
        helper_came = true;
        throw std::bad_alloc();
      });
      if (helper_came) break;
    }
  } catch (const std::bad_alloc&) {
    return true;
  }
  std::puts(helper_came ? "A helper's exception was lost." : "No helper ever took an item.");
  return false;
}

// Each item reads all that the round before has written, in plain memory, so that a sanitizer sees
// any gap in the ordering. Teams follow each other at once, and take over the last one's helpers.
bool check_rounds() {
  std::atomic<bool> in_order = true;
  for (int manner = 0; manner < 4; ++manner) {
    TestPool test_pool{TestPool::Manner(manner)};
    const Pool pool = test_pool.with_threads(5);
    for (int trial = 0; trial < 120; ++trial) {
      const Index items = 2 + trial % 9, rounds = 1 + trial % 7;
      std::vector<Index> runs(rounds * items);
      Team(pool, 2 + trial / 30)
          .for_each({rounds, 1 + trial % 2}, items, [&](const WorkItem& item) {
            for (Index i = 0; item.round > 0 && i < items; ++i) {
              if (runs[(item.round - 1) * items + i] != 1) in_order = false;
            }
            ++runs[item.round * items + item.index];
            std::this_thread::yield();
          });
      if (runs != std::vector<Index>(rounds * items, 1)) in_order = false;
    }
  }
  if (!in_order) std::puts("An item ran twice, never, or before the last round had ended.");
  return in_order;
}

// Task 0 goes on until the thread that has finished task 1 asks for more.
bool check_handover() {
  Handover<int> handover(2);
  std::atomic<int> runs[3] = {};
  std::atomic<bool> has_begun = false;
  const auto body = [&](int task) {
    ++runs[task];
    has_begun = true;
    for (bool given = task != 0; !given; std::this_thread::yield()) {
      handover.offer([&] {
        given = true;
        return 2;
      });
    }
  };
  std::thread busy([&] { handover.run(0, body); });
  while (!has_begun) std::this_thread::yield();
  handover.run(1, body);
  busy.join();
  const bool each_once = runs[0] == 1 && runs[1] == 1 && runs[2] == 1;
  if (!each_once) std::puts("A task that was handed over did not run exactly once.");
  return each_once;
}

}  // namespace jaxrnn
