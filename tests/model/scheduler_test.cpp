// Checks of the checker: shapes whose outcomes C++ fixes, and searches with and without pruning.
#include "parts.hpp"

#include <gtest/gtest-spi.h>

#include <set>

namespace latchkey::model {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kAcquire = std::memory_order_acquire;
constexpr auto kRelease = std::memory_order_release;

// An outcome is the digits that a shape's threads read, as one number.
using Outcomes = std::set<int>;
using Shape = std::function<int()>;

// Requires that pruning loses no outcome, within a bound as well.
Outcomes outcomes_of(const Shape& shape) {
  const auto search = [&](int preemptions, bool prunes) {
    Outcomes outcomes;
    check({preemptions, preemptions, 0, prunes}, [&] {
      Process process;
      outcomes.insert(shape());
    });
    return outcomes;
  };
  EXPECT_EQ(search(1, /*prunes=*/true), search(1, /*prunes=*/false));
  EXPECT_EQ(search(INT_MAX, /*prunes=*/true), search(INT_MAX, /*prunes=*/false));
  return search(INT_MAX, /*prunes=*/true);
}

Outcomes store_buffering(void (*first_fence)(), void (*second_fence)()) {
  return outcomes_of([=] {
    Atomic<int> x;
    Atomic<int> y;
    int outcome = 0;
    run({[&] { x.store(1, kRelaxed), first_fence(), outcome += 10 * y.load(kRelaxed); },
         [&] { y.store(1, kRelaxed), second_fence(), outcome += x.load(kRelaxed); }});
    return outcome;
  });
}

TEST(Scheduler, StoreBufferingNeedsAFenceOnEachSide) {
  const auto none = [] {};
  const auto full = [] { Platform::fence(std::memory_order_seq_cst); };
  const auto light = [] { Platform::light_fence(); };
  const auto heavy = [] { Platform::heavy_fence(); };
  EXPECT_EQ(store_buffering(none, none), (Outcomes{0, 1, 10, 11}));
  EXPECT_EQ(store_buffering(light, full), (Outcomes{0, 1, 10, 11}));
  EXPECT_EQ(store_buffering(full, full), (Outcomes{1, 10, 11}));
  EXPECT_EQ(store_buffering(light, heavy), (Outcomes{1, 10, 11}));
}

TEST(Scheduler, MessagePassingNeedsAReleaseAndAnAcquire) {
  const auto pass = [](std::memory_order store, std::memory_order load) {
    return outcomes_of([=] {
      Atomic<int> data;
      Atomic<int> flag;
      int outcome = 0;
      run({[&] { data.store(1, kRelaxed), flag.store(1, store); },
           [&] { outcome = 10 * flag.load(load), outcome += data.load(kRelaxed); }});
      return outcome;
    });
  };
  EXPECT_EQ(pass(kRelease, kAcquire), (Outcomes{0, 1, 11}));
  EXPECT_EQ(pass(kRelaxed, kAcquire), (Outcomes{0, 1, 10, 11}));
  EXPECT_EQ(pass(kRelease, kRelaxed), (Outcomes{0, 1, 10, 11}));
}

TEST(Scheduler, ReadsOfOneVariableNeverGoBack) {
  const Shape shape = [] {
    Atomic<int> x;
    int outcome = 0;
    run({[&] { x.store(1, kRelaxed), x.store(2, kRelaxed); },
         [&] { outcome = 10 * x.load(kRelaxed), outcome += x.load(kRelaxed); }});
    return outcome;
  };
  EXPECT_EQ(outcomes_of(shape), (Outcomes{0, 1, 2, 11, 12, 22}));
}

TEST(Scheduler, TwoReadersMayDisagreeOnTheOrderOfTwoWrites) {
  const Shape shape = [] {
    std::array<Atomic<int>, 2> x;
    int outcome = 0;
    const auto read = [&](std::size_t first, int digit) {
      const bool saw_first = x[first].load(kAcquire) == 1;
      if (x[1 - first].load(kAcquire) == 0 && saw_first) outcome += digit;
    };
    run({[&] { x[0].store(1, kRelease); }, [&] { x[1].store(1, kRelease); }, [&] { read(0, 10); },
         [&] { read(1, 1); }});
    return outcome;
  };
  EXPECT_EQ(outcomes_of(shape), (Outcomes{0, 1, 10, 11}));
}

TEST(Scheduler, TriesEveryOrderOfUpdates) {
  const Shape shape = [] {
    Atomic<int> tickets;
    Atomic<int> unrelated;
    int outcome = 0;
    const auto draw = [&](int digit) {
      if (digit == 1) unrelated.store(1, kRelaxed);
      outcome += digit * tickets.fetch_add(1, kRelaxed);
    };
    run({[&] { draw(100); }, [&] { draw(10); }, [&] { draw(1); }});
    return outcome;
  };
  EXPECT_EQ(outcomes_of(shape), (Outcomes{12, 21, 102, 120, 201, 210}));
}

TEST(Scheduler, AThreadDiesBeforeAnyWriteAndTakesASignalAtAnyStep) {
  const Shape dies = [] {
    std::array<Atomic<int>, 3> x;
    engine::on_death([] {});
    run({[&] { dying([&] { x[0].store(10, kRelaxed), x[1].store(1, kRelaxed); }); },
         [&] { x[2].store(1, kRelaxed); }});
    return x[0].load(kRelaxed) + x[1].load(kRelaxed);
  };
  EXPECT_EQ(outcomes_of(dies), (Outcomes{0, 10, 11}));

  const Shape is_interrupted = [] {
    std::array<Atomic<int>, 2> x;
    int outcome = 0;
    run({[&] {
           interrupted_by([&] { outcome = x[0].peek(); },
                          [&] { x[0].store(1, kRelaxed), x[0].store(2, kRelaxed); });
         },
         [&] { x[1].store(1, kRelaxed); }});
    return outcome;
  };
  EXPECT_EQ(outcomes_of(is_interrupted), (Outcomes{0, 1, 2}));
}

TEST(Scheduler, PruningLosesNoOutcomeOfARealWait) {
  const auto search = [](bool prunes) {
    Outcomes outcomes;
    const long schedules = check({2, 2, 0, prunes}, [&] {
      Process process;
      ConditionVariable cv;
      Flag done;
      int looks = 0;
      run({[&] { cv.wait([&] { return ++looks, done.raised(); }); }, [&] { done.raise(), cv.notify_one(); }});
      outcomes.insert(10 * looks + static_cast<int>(sleeps[1].get()));
    });
    return std::pair(outcomes, schedules);
  };
  const auto pruned = search(/*prunes=*/true);
  const auto whole = search(/*prunes=*/false);
  EXPECT_GT(whole.first.size(), 4U);
  EXPECT_EQ(pruned.first, whole.first);
  EXPECT_LT(pruned.second, whole.second);
}

void lose_a_wake() {
  Process process;
  Atomic<std::uint32_t> word;
  run({[&] { futex_wait(word, 0, detail::kNever, Where::current()); },
       [&] { futex_wake(word), word.store(1, kRelease); }});
}

void race() {
  Plain<int> data;
  run({[&] { data = 1; }, [&] { data = 2; }});
}

// Relacy cannot run again once a check has failed.
TEST(SchedulerDeathTest, ReportsALostWakeAndARace) {
  const auto run_and_report = [](void (*body)()) {
    testing::TestPartResultArray failures;
    const testing::ScopedFakeTestPartResultReporter reporter(&failures);
    check(kEverySchedule, body);
    if (failures.size() != 0) detail::die(failures.GetTestPartResult(0).message());
  };
  EXPECT_DEATH(run_and_report(lose_a_wake), "every thread waits for ever");
  EXPECT_DEATH(run_and_report(race), "a data race");
}

}  // namespace
}  // namespace latchkey::model
