// What the checks of the library are made of.
#pragma once

#include "platform.hpp"

#include <latchkey/condition_variable.hpp>
#include <latchkey/latch.hpp>
#include <latchkey/watermark.hpp>

#include <gtest/gtest.h>

#include <mutex>

#include "support/flag.hpp"

namespace latchkey::model {

using namespace std::chrono_literals;

using ConditionVariable = BasicConditionVariable<Platform>;
using Latch = BasicLatch<Platform>;
using Watermark = BasicWatermark<Platform>;
using Waiter = detail::Waiter<Platform>;
using Flag = test::BasicFlag<Platform>;

// A predicate that takes what it finds. If it ran again after returning true, it would take another's job.
class Jobs {
 public:
  void add() { count_.fetch_add(1, std::memory_order_release); }
  [[nodiscard]] auto take() {
    return [this] {
      int seen = count_.load(std::memory_order_acquire);
      while (seen > 0 && !count_.compare_exchange_strong(seen, seen - 1, std::memory_order_acquire)) {
      }
      return seen > 0;
    };
  }

 private:
  Atomic<int> count_;
};

using Lock = std::unique_lock<Mutex>;

// Jobs under a mutex.
struct Guarded {
  // Takes a job. The caller has the mutex.
  auto take() {
    return [this] { return jobs > 0 && (jobs = jobs - 1, true); };
  }

  void add() {
    const Lock lock(mutex);
    jobs = jobs + 1;
  }

  void consume() {
    Lock lock(mutex);
    cv->wait(lock, take());
  }

  Mutex mutex;
  Plain<int> jobs = 0;
  std::optional<ConditionVariable> cv{std::in_place};
};

// These hold a thread back, to narrow a search, without ordering any memory.

inline void await_count(const Ghost<unsigned>& count, unsigned at_least = 1, Where where = Where::current()) {
  engine::sleep_until([&] { return count.peek() >= at_least; }, detail::kNever, where);
  require(count.get() >= at_least);
}

inline void await_sleep(unsigned thread, Where where = Where::current()) {
  await_count(sleeps[thread], 1, where);
}

inline void sleep_for(std::chrono::nanoseconds time, Where where = Where::current()) {
  engine::sleep_until([] { return false; }, detail::deadline_after<Platform>(time), where);
}

// Runs body(), and stops this thread at any one of its steps until `resumed` is counted.
inline void stopped_until(const Ghost<unsigned>& resumed, const std::function<void()>& body) {
  interrupted_by([&] { await_count(resumed); }, body);
}

inline void notify_either(ConditionVariable& cv) { maybe() ? cv.notify_all() : cv.notify_one(); }

inline void queue_and_leave(ConditionVariable& cv) {
  require(!cv.wait_for(kBriefly, [] { return false; }));
}

// One notify of a new object drops its fence, and two after a waiter.
inline void unfence(ConditionVariable& cv) { cv.notify_all(); }
inline void unfence(Watermark& mark) { mark.advance(1); }

// Leaves it new, unfenced, just waited on, or one notify away from dropping its fence.
inline void any_fence_state(ConditionVariable& cv) {
  if (maybe()) return maybe() ? unfence(cv) : void();
  queue_and_leave(cv);
  if (maybe()) cv.notify_all();
}

// The same for a Watermark, whose value stays below 2.
inline void any_fence_state(Watermark& mark) {
  if (maybe()) return maybe() ? unfence(mark) : void();
  require(!mark.wait_for(kBriefly, 1));
  if (maybe()) mark.advance(1);
}

}  // namespace latchkey::model
