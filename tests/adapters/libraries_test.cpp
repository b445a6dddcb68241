// The optional headers for Abseil and liburcu.
#include <latchkey/absl.hpp>
#include <latchkey/latchkey.hpp>
#include <latchkey/urcu.hpp>

#include <absl/time/clock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <mutex>

#include "support/threads.hpp"

namespace latchkey::test {
namespace {

bool never() { return false; }

TEST(Abseil, EveryTimedWaitTakesItsTypesAndNoneEndsEarly) {
  SpinLock held;
  const std::scoped_lock hold(held);
  Latch latch;
  ConditionVariable cv;
  Watermark mark;
  WaitSet set;
  std::mutex mutex;
  std::unique_lock lock(mutex);

  const absl::Duration timeout = absl::Microseconds(1500);
  const auto lasts = [&](auto wait_for, auto wait_until) {
    const auto start = std::chrono::steady_clock::now();
    EXPECT_FALSE(wait_for(timeout));
    EXPECT_GE(absl::FromChrono(std::chrono::steady_clock::now() - start), timeout);
    const absl::Time deadline = absl::FromChrono(std::chrono::system_clock::now()) + timeout;
    EXPECT_FALSE(wait_until(deadline));
    EXPECT_GE(absl::FromChrono(std::chrono::system_clock::now() + std::chrono::microseconds(1)), deadline);
  };
  lasts([&](auto d) { return held.try_lock_for(d); }, [&](auto t) { return held.try_lock_until(t); });
  lasts([&](auto d) { return latch.wait_for(d); }, [&](auto t) { return latch.wait_until(t); });
  lasts([&](auto d) { return cv.wait_for(d, never); }, [&](auto t) { return cv.wait_until(t, never); });
  lasts([&](auto d) { return cv.wait_for(lock, d, never); },
        [&](auto t) { return cv.wait_until(lock, t, never); });
  lasts([&](auto d) { return mark.wait_for(d, 1); }, [&](auto t) { return mark.wait_until(t, 1); });
  lasts([&](auto d) { return !set.wait_for(d).empty(); }, [&](auto t) { return !set.wait_until(t).empty(); });
  lasts([&](auto d) { return wait_any_for(d, latch).has_value(); },
        [&](auto t) { return wait_any_until(t, latch).has_value(); });
}

TEST(Abseil, AFractionOfANanosecondRoundsUp) {
  EXPECT_EQ(TimeTraits<absl::Duration>::to_chrono(absl::Nanoseconds(1.25)).count(), 2);
  EXPECT_EQ(TimeTraits<absl::Time>::to_chrono(absl::UnixEpoch() + absl::Nanoseconds(0.25))
                .time_since_epoch()
                .count(),
            1);
}

TEST(Abseil, InfiniteAndHugeTimeoutsWaitForEver) {
  const absl::Duration ages = absl::Hours(24 * 365) * 1'000'000;
  Watermark mark;
  const Sleeper first([&] { EXPECT_TRUE(mark.wait_for(absl::InfiniteDuration(), 1)); });
  const Sleeper second([&] { EXPECT_TRUE(mark.wait_until(absl::InfiniteFuture(), 1)); });
  const Sleeper third([&] { EXPECT_TRUE(mark.wait_for(ages, 1)); });
  const Sleeper fourth([&] { EXPECT_TRUE(mark.wait_until(absl::Now() + ages, 1)); });
  mark.advance(1);
}

TEST(Abseil, ThePastDoesNotWait) {
  Latch latch;
  EXPECT_FALSE(latch.wait_for(-absl::InfiniteDuration()));
  EXPECT_FALSE(latch.wait_for(absl::ZeroDuration()));
  EXPECT_FALSE(latch.wait_until(absl::InfinitePast()));
  EXPECT_FALSE(latch.wait_until(absl::UnixEpoch()));
}

bool online() { return urcu_qsbr_read_ongoing() != 0; }

// Runs wait() in a registered reader, and a grace period while it sleeps.
void expect_grace_period_during(const std::function<void()>& wait, const std::function<void()>& wake) {
  const Thread reader([&] {
    urcu_qsbr_register_thread();
    {
      const OfflineWhileAsleep offline;
      const WaitLabel label("inside the scope");
      wait();
    }
    EXPECT_TRUE(online());
    urcu_qsbr_unregister_thread();
  });
  poll_until([] { return !waiters().empty(); });
  urcu_qsbr_synchronize_rcu();
  EXPECT_FALSE(reader.done());
  wake();
}

TEST(Urcu, AReaderAsleepOnAFutexHoldsUpNoGracePeriod) {
  Watermark mark;
  expect_grace_period_during([&] { std::ignore = mark.wait(1); }, [&] { mark.advance(1); });
}

TEST(Urcu, AReaderAsleepWithALockHoldsUpNoGracePeriod) {
  ConditionVariable cv;
  std::mutex mutex;
  bool done = false;
  const auto wait = [&] {
    std::unique_lock lock(mutex);
    cv.wait(lock, [&] {
      EXPECT_TRUE(online());
      return done;
    });
  };
  expect_grace_period_during(wait, [&] {
    const std::scoped_lock lock(mutex);
    done = true;
    cv.notify_one();
  });
}

TEST(Urcu, AReaderAsleepInEpollHoldsUpNoGracePeriod) {
  Latch latch;
  WaitSet idle;
  WaitSet set;
  set.add(idle.native_handle(), Io::readable, 0);
  set.add(latch, 1);
  expect_grace_period_during([&] { set.wait(); }, [&] { latch.set(); });
}

TEST(Urcu, AReaderThatWasOfflineStaysOffline) {
  Latch latch;
  const Sleeper reader([&] {
    urcu_qsbr_register_thread();
    urcu_qsbr_thread_offline();
    const OfflineWhileAsleep offline;
    latch.wait();
    EXPECT_FALSE(online());
    urcu_qsbr_unregister_thread();
  });
  latch.set();
}

TEST(Urcu, ScopesMayEndInTheOrderInWhichTheyBegan) {
  Latch latch;
  const Sleeper reader([&] {
    urcu_qsbr_register_thread();
    auto first = std::make_unique<OfflineWhileAsleep>();
    auto second = std::make_unique<OfflineWhileAsleep>();
    first.reset();
    latch.wait();
    second.reset();
    urcu_qsbr_unregister_thread();
    EXPECT_FALSE(Latch().wait_for(std::chrono::milliseconds(1)));
  });
  urcu_qsbr_synchronize_rcu();
  latch.set();
}

TEST(Urcu, AThreadThatIsNotRegisteredIsLeftAlone) {
  Latch latch;
  const Sleeper thread([&] {
    const OfflineWhileAsleep offline;
    latch.wait();
    EXPECT_FALSE(online());
  });
  latch.set();
}

TEST(Urcu, AfterTheScopeASleepingReaderIsStillReading) {
  Latch latch;
  Sleeper reader([&] {
    urcu_qsbr_register_thread();
    {
      const OfflineWhileAsleep offline;
    }
    latch.wait();
    urcu_qsbr_unregister_thread();
  });
  std::atomic<bool> was_online{false};
  const SignalHandler look(SIGUSR1, [&] {
    was_online.store(online(), std::memory_order_relaxed);
    latch.set();
  });
  reader.signal(SIGUSR1);
  reader.join();
  EXPECT_TRUE(was_online.load(std::memory_order_relaxed));
}

}  // namespace
}  // namespace latchkey::test
