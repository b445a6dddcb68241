// What the checks of Mutex and SharedMutex share.
#pragma once

#include "parts.hpp"
#include "region.hpp"

#include <latchkey/mutex.hpp>
#include <latchkey/shared_mutex.hpp>

namespace latchkey::model::locks {

using Mutex = BasicMutex<Platform>;
using SharedMutex = BasicSharedMutex<Platform>;
using detail::LockAccess;
using detail::LockOutcome;

// Three threads at a lock have too many schedules for a quick search with a preemption.
inline constexpr Search kLongRace{.preemptions = 0, .deep_preemptions = 1, .random = 5000};

// A lock, and data whose races the model finds.
template <class Lock>
struct Counter {
  void add_and_unlock() { value = value + 1, lock.unlock(); }
  void add() { lock.lock(), add_and_unlock(); }
  void add_if(bool locked) { locked ? add_and_unlock() : void(); }

  void read_and_unlock() { require(value >= 0), lock.unlock_shared(); }
  void read() { lock.lock_shared(), read_and_unlock(); }
  void read_if(bool locked) { locked ? read_and_unlock() : void(); }

  auto adding() {
    return [this] { add(); };
  }
  auto reading() {
    return [this] { read(); };
  }

  Lock lock;
  Plain<int> value = 0;
};

// A lock in a Region, and two numbers that are equal unless a holder has died between its writes.
template <class Lock>
struct Ledger {
  explicit Ledger(unsigned holds = 0) : region({.holds = holds}) { allow_time(3s); }

  void transfer() {
    const bool told = LockAccess::take_over(lock, region.table()) == LockOutcome::owner_dead;
    require(told ? a_writer_dies : debits == credits);
    debits = credits + 1;
    credits = debits;
    LockAccess::unlock(lock);
  }

  void audit() {
    try {
      lock.lock_shared();
    } catch (const std::system_error&) {
      return require(a_writer_dies);
    }
    require(debits == credits);
    lock.unlock_shared();
  }

  // Afterwards a try needs no luck.
  void require_free() {
    require(LockAccess::take_over(lock, region.table(), detail::kAlready) != LockOutcome::timed_out);
    LockAccess::unlock(lock);
  }

  Process process{{.slots = 0}};
  Region region;
  Lock lock;
  Plain<int> debits = 0;
  Plain<int> credits = 0;
  bool a_writer_dies = false;  // Otherwise nobody may be told so.
};

inline void either_fairness() { Platform::waiters_are_due = maybe(); }

}  // namespace latchkey::model::locks
