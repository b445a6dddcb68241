// The peers between threads, each used as its own documentation shows.
#include <condition_variable>

#include "ck_channel.hpp"
#include "lock_workloads.hpp"
#include "locked_channel.hpp"
#include "peer_locks.hpp"
#include "sleeper_workloads.hpp"

namespace bench {
namespace {

// 32 bits, the size that the standard library can hand straight to a futex.
struct AtomicWait {
  std::atomic<std::uint32_t> value{0};

  void publish(std::uint64_t next) {
    value.store(static_cast<std::uint32_t>(next), std::memory_order_seq_cst);
    value.notify_all();
  }
  std::uint64_t await(std::uint64_t target) {
    for (;;) {
      const std::uint32_t seen = value.load(std::memory_order_acquire);
      if (seen >= target) return seen;
      value.wait(seen, std::memory_order_acquire);
    }
  }
};

struct AbslCondVar : absl::CondVar {
  void notify_one() { Signal(); }
  void notify_all() { SignalAll(); }
  void wait(std::unique_lock<AbslMutex>& lock) { Wait(lock.mutex()); }
  void wait(std::unique_lock<AbslMutex>& lock, auto ready) {
    while (!ready()) wait(lock);
  }
};

// Abseil's advice is a Condition, with no notify at all.
struct AbslAwait {
  absl::Mutex mutex;
  std::uint64_t value = 0;

  void publish(std::uint64_t next) {
    const absl::MutexLock lock(&mutex);
    value = next;
  }
  std::uint64_t await(std::uint64_t target) {
    const auto reached = [&] { return value >= target; };
    const absl::MutexLock lock(&mutex, absl::Condition(&reached));
    return value;
  }
};

struct NsyncCondition {
  nsync::nsync_cv condition{};

  void notify_all() { nsync::nsync_cv_broadcast(&condition); }
  void wait(std::unique_lock<NsyncMutex>& lock) { nsync::nsync_cv_wait(&condition, &lock.mutex()->mutex); }
};

struct PthreadSpinLock {
  pthread_spinlock_t word{};

  PthreadSpinLock() { pthread_spin_init(&word, PTHREAD_PROCESS_PRIVATE); }
  void lock() { pthread_spin_lock(&word); }
  void unlock() { pthread_spin_unlock(&word); }
};

[[maybe_unused]] const bool kPeersRegistered = [] {
  // Debian builds Abseil with its deadlock detector on.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  add_crowd_channel<LockedChannel<std::mutex, std::condition_variable>>("std cv");
  add_crowd_channel<AtomicWait>("atomic wait");
  add_crowd_channel<LockedChannel<AbslMutex, AbslCondVar>>("absl CondVar");
  add_crowd_channel<AbslAwait>("absl Condition");
  add_crowd_channel<LockedChannel<NsyncMutex, NsyncCondition>>("nsync");
  add_crowd_channel<CkEventCount<FUTEX_PRIVATE_FLAG>>("ck_ec");
  add_lock<PthreadSpinLock>("pthread spinlock");
  add_lock<AbslMutex>("absl Mutex");
  add_lock<std::mutex>("std mutex");
  add("crowded_apart", "ck_ec",
      [](auto& state) { round_trip<CkEventCount<FUTEX_PRIVATE_FLAG>>(state, {.crowded = true}); });
  add_pool<std::condition_variable>("std cv");
  add_queue<std::mutex, std::condition_variable>("std cv");
  add_queue<AbslMutex, AbslCondVar>("absl CondVar");
  return true;
}();

}  // namespace
}  // namespace bench
