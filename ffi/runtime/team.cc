#include "runtime/team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/machine.h"

namespace jaxrnn {
namespace {

// Spins at first. After that it yields, since the thread that it waits for may need this core.
class Waiter {
 public:
  void wait() {
    if (++rounds_ < kSpins) return pause();
    if (rounds_ == kSpins) yielding_since_ = Clock::now();
    std::this_thread::yield();
  }

  bool has_waited_long() const {
    return rounds_ >= kSpins && Clock::now() - yielding_since_ > std::chrono::milliseconds(2);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Index kSpins = 2000;

  Index rounds_ = 0;
  Clock::time_point yielding_since_;
};

}  // namespace

class Team::Shared {
 public:
  explicit Shared(int size) : shares_(size) {}

  // A loop has at most this many items at a time, so that both ends of a share fit one atomic.
  static constexpr Index kMaxItems = Index{1} << 30;

  // The caller's side of one loop over `items`.
  void lead(Range items, const Loop& loop) {
    const int size = static_cast<int>(shares_.size());
    for (int member = size - 1; member >= 0; --member) {
      shares_[member].offer(Range{0, items.count}.part(member, size), items.first, loop);
    }
    expected_ += items.count - work(0);
    for (Waiter waiter; done_.load(std::memory_order_acquire) != expected_;) waiter.wait();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  // Whether `member` has to be called, because it has not been yet or has left.
  bool enlist(int member) {
    std::atomic<bool>& enlisted = shares_[member].enlisted;
    return !enlisted.load(std::memory_order_relaxed) && !enlisted.exchange(true);
  }

  void help(int member) {
    // A pool that runs its tasks inline has no thread to give.
    if (std::this_thread::get_id() == leader_) return;
    const FlushDenormals flush;
    for (Waiter waiter; !ended_.load(std::memory_order_relaxed) && !waiter.has_waited_long();) {
      if (shares_[member].is_empty()) {
        waiter.wait();
      } else {
        work(member);
        waiter = Waiter();
      }
    }
    shares_[member].enlisted.store(false);
  }

  void end() { ended_.store(true, std::memory_order_relaxed); }

 private:
  // The unclaimed items of one member. `first` and `loop` may be read only with a claim in hand:
  // the leader cannot move on to the next loop, and rewrite them, until that item is done.
  struct Share {
    alignas(2 * kCacheLine) std::atomic<std::uint64_t> ends = 0;
    Index first = 0;
    Loop loop = {};
    std::atomic<bool> descending = false;
    alignas(2 * kCacheLine) std::atomic<bool> enlisted = false;

    static std::uint64_t join(std::uint64_t low, std::uint64_t high) { return low | high << 32; }

    void offer(Range items, Index offset, const Loop& next) {
      first = offset;
      loop = next;
      descending.store(next.order == Order::kDescending, std::memory_order_relaxed);
      ends.store(join(items.first, items.end()), std::memory_order_release);
    }

    bool is_empty() const {
      const std::uint64_t now = ends.load(std::memory_order_relaxed);
      return (now & 0xffffffff) == now >> 32;
    }

    // The owner and the others take from opposite ends.
    std::optional<Index> claim(bool by_owner) {
      std::uint64_t now = ends.load(std::memory_order_relaxed);
      while (true) {
        const std::uint64_t low = now & 0xffffffff, high = now >> 32;
        if (low == high) return std::nullopt;
        const bool from_low = by_owner != descending.load(std::memory_order_relaxed);
        const std::uint64_t rest = from_low ? join(low + 1, high) : join(low, high - 1);
        if (ends.compare_exchange_weak(now, rest, std::memory_order_acquire)) {
          return first + static_cast<Index>(from_low ? low : high - 1);
        }
      }
    }
  };

  // Does the member's own share, then whatever else is unclaimed. Returns how many items it did.
  Index work(int member) {
    const int size = static_cast<int>(shares_.size());
    Index total = 0;
    for (int i = 0; i < size; ++i) {
      Share& share = shares_[(member + i) % size];
      Index count = 0;
      for (; const std::optional<Index> item = share.claim(i == 0); ++count) {
        try {
          share.loop.call(share.loop.body, *item, member);
        } catch (...) {
          const std::lock_guard lock(error_mutex_);
          error_ = std::current_exception();
        }
      }
      if (member != 0 && count > 0) done_.fetch_add(count, std::memory_order_release);
      total += count;
    }
    return total;
  }

  std::vector<Share> shares_;
  const std::thread::id leader_ = std::this_thread::get_id();
  std::atomic<bool> ended_ = false;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  alignas(2 * kCacheLine) std::atomic<Index> done_ = 0;  // items that helpers have finished, ever
  alignas(2 * kCacheLine) Index expected_ = 0;           // items that they have claimed, ever
};

Team::Team(const Pool& pool, int size) : pool_(&pool), size_(std::clamp(size, 1, pool.threads)) {}

Team::~Team() {
  if (shared_) shared_->end();
}

void Team::run(Index count, const Loop& loop) {
  if (!shared_) shared_ = std::make_shared<Shared>(size_);
  for (int member = 1; member < size_; ++member) {
    if (shared_->enlist(member))
      pool_->schedule([shared = shared_, member] { shared->help(member); });
  }
  for (Index first = 0; first < count; first += Shared::kMaxItems) {
    shared_->lead({first, std::min(count - first, Shared::kMaxItems)}, loop);
  }
}

}  // namespace jaxrnn
