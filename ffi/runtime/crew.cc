#include "runtime/crew.h"

#include <utility>

#include "runtime/machine.h"

namespace jaxrnn {
namespace {

using namespace std::chrono_literals;

// After so long with nothing to do, a helper gives its thread back to the pool. Lingering may hold
// up the pool's other work, so it lasts about as long as waking the helper again would.
constexpr auto kStayTime = 2ms;
constexpr auto kLingerTime = 50us;
constexpr auto kLeaveTime = 10us;

// How long a member waits before it looks for items that a slower one has not begun. Looking takes
// the other's counter out of its cache, and so would slow down the shortest rounds.
constexpr auto kPatience = 2us;

}  // namespace

void Crew::post(const Team::Loop& loop) {
  const Index first = end_.load(std::memory_order_relaxed);
  const Index per_round = ceil_div(loop.items, size());
  loop_ = loop;
  first_.store(first, std::memory_order_release);
  per_round_.store(per_round, std::memory_order_release);
  end_.store(first + loop.rounds.count * per_round);
}

bool Crew::enlist(int member) {
  std::atomic<bool>& enlisted = shares_[member].enlisted;
  return !enlisted.load() && !enlisted.exchange(true);
}

void Crew::finish() {
  work(0, posted());
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Crew::help(int member) {
  const FlushDenormals flush;
  Index last_end = 0;
  do {
    while (await_loop(last_end)) {
      const Tickets tickets = posted();
      work(member, tickets);
      last_end = tickets.end;
    }
    excuse(member);
    // The leader may have posted a loop just now, and counted on this helper.
  } while (end_.load() != last_end && enlist(member));
}

Crew::Tickets Crew::posted() const {
  const Index end = end_.load(std::memory_order_acquire);
  return {first_.load(std::memory_order_acquire), per_round_.load(std::memory_order_acquire), end};
}

bool Crew::await_loop(Index last_end) const {
  for (Waiter waiter; end_.load(std::memory_order_relaxed) == last_end; waiter.wait()) {
    prefetch_range(&loop_.items, 1);  // the loop's second line, so that it arrives with end_
    if (waiter.waited() < kLeaveTime) continue;
    const Idling idling = idling_.load(std::memory_order_relaxed);
    if (idling == Idling::kLeave) return false;
    if (waiter.waited() > (idling == Idling::kStay ? kStayTime : kLingerTime)) return false;
  }
  return true;
}

// Returns when the loop is over. A helper may go as soon as it can do no more for it.
void Crew::work(int member, const Tickets& tickets) {
  bool stood_in = false;  // A member that was missing in one round is likely to miss the next.
  for (Index round = 0; tickets.first + (round + 1) * tickets.per_round <= tickets.end; ++round) {
    const Index limit = tickets.first + (round + 1) * tickets.per_round;
    take(member, member, tickets, round);

    const auto is_done = [&](int owner) {
      return shares_[owner].done.load(std::memory_order_acquire) >= limit;
    };
    int unfinished = 0;
    const auto is_over = [&] {
      while (unfinished < size() && is_done(unfinished)) ++unfinished;
      return unfinished == size();
    };

    Waiter waiter;
    const bool eager = std::exchange(stood_in, false);
    while (!eager && !is_over() && waiter.waited() < kPatience) waiter.wait();
    for (int i = 1; i < size() && unfinished < size(); ++i) {
      const int owner = (member + i) % size();
      if (!is_done(owner)) stood_in |= take(member, owner, tickets, round);
    }
    if (member != 0 && limit == tickets.end) return;
    while (!is_over()) waiter.wait();
  }
}

// Does what is unclaimed of a share in this round. Returns whether that was all of it.
bool Crew::take(int member, int owner, const Tickets& tickets, Index round) {
  Share& share = shares_[owner];
  const Index first = tickets.first + round * tickets.per_round;
  Index count = 0;
  Index ticket = share.claimed.load(std::memory_order_relaxed);
  while (ticket < first + tickets.per_round) {
    if (!share.claimed.compare_exchange_weak(ticket, ticket + 1, std::memory_order_relaxed))
      continue;
    if (ticket == tickets.first) prefetch_range(loop_.body, loop_.body_size);
    const Range items = Range{0, loop_.items}.part(owner, size());
    if (const Index position = ticket - first; position < items.count) {
      try {
        loop_.call(loop_.body, loop_.rounds.item(round, loop_.items, items, position, member));
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        error_ = std::current_exception();
      }
    }
    ++count;
    ++ticket;
  }
  if (count > 0) share.done.fetch_add(count, std::memory_order_release);
  return count == tickets.per_round;
}

}  // namespace jaxrnn
