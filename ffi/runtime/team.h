// Parallel loops on threads borrowed from someone else's pool. crew.h has the mechanism.
//
// Each thread first takes its own share of the items, which is the same share in every loop of that
// length, so its slice of the weights stays in its cache. Then it takes what the others have left.
//
// Waking a thread costs tens of microseconds and a step can take one, so between loops the helpers
// spin. They also linger for a moment after the team has ended, and the next team takes them over:
// BWD follows FWD at once, and so do the calls of a `step` in a scan.

#pragma once

#include <functional>
#include <memory>

#include "base/types.h"

namespace jaxrnn {

struct Pool {
  int threads = 1;  // the caller included
  std::function<void(std::function<void()>)> schedule = nullptr;
  bool awake = false;  // Calls follow each other so closely that helpers need waking only once.
};

// What a thread is to do now.
struct WorkItem {
  Index round;
  Index index;
  Index count;  // of items in the round
  Index next;   // what the thread will probably do next; at the end of its share, the same again
  int member;   // No two items at once have the same.
};

// A loop that is run several times over. No item of a round starts until the round before is over.
struct Rounds {
  Index count = 1;
  // The items that one period ends with are still in cache, so each thread goes through its share
  // the other way in the next.
  Index period = 1;
  bool starts_descending = false;

  WorkItem item(Index round, Index items, Range share, Index position, int member) const {
    const bool descending = share.count > 1 && starts_descending != (round / period % 2 == 1);
    const auto at = [&](Index i) { return descending ? share.end() - 1 - i : share.first + i; };
    return {round, at(position), items, at(smaller(position + 1, share.count - 1)), member};
  }
};

class Crew;

class Team {
 public:
  Team() = default;  // the caller alone
  Team(const Pool& pool, int size);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return size_; }

  // Calls body(item) for each index in [0, items) of each round, and returns when all have ended.
  // An exception from any is rethrown.
  template <class Body>
  void for_each(Rounds rounds, Index items, const Body& body) {
    if (size_ > 1 && items > 1) {
      const auto call = [](const void* erased, const WorkItem& item) {
        (*static_cast<const Body*>(erased))(item);
      };
      return run({&body, sizeof body, call, rounds, items});
    }
    for (Index round = 0; round < rounds.count; ++round) {
      for (Index i = 0; i < items; ++i) body(rounds.item(round, items, {0, items}, i, 0));
    }
  }

  // A single round of body(index).
  template <class Body>
  void for_each(Index items, const Body& body) {
    for_each({}, items, [body](const WorkItem& item) { body(item.index); });
  }

  struct Loop {
    const void* body;
    Index body_size;
    void (*call)(const void* body, const WorkItem& item);
    Rounds rounds;
    Index items;
  };

 private:
  void run(const Loop& loop);

  const Pool* pool_ = nullptr;
  int size_ = 1;
  std::shared_ptr<Crew> crew_;  // A helper may start after the team is gone.
};

// Lives for the length of a call, to tell whether calls come one hard on the heels of the other.
class CallTimer {
 public:
  CallTimer();
  ~CallTimer();

  // More of them than the three passes of one layer.
  bool is_in_series() const { return close_calls_ >= 3; }

 private:
  Index close_calls_;
};

}  // namespace jaxrnn
