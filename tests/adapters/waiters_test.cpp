// WaitLabel and waiters().
#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <set>

#include "support/threads.hpp"

namespace latchkey::test {
namespace {

using std::chrono::steady_clock;

std::uintptr_t address_of(const auto& object) { return reinterpret_cast<std::uintptr_t>(&object); }

WaiterInfo only_waiter() {
  const std::vector<WaiterInfo> all = waiters();
  EXPECT_EQ(all.size(), 1U);
  return all.at(0);
}

std::string shown_label(std::string_view text) {
  Latch latch;
  const Sleeper sleeper([&] {
    const WaitLabel label(text);
    latch.wait();
  });
  const detail::OnExit wake([&] { latch.set(); });
  return only_waiter().label;
}

TEST(Waiters, ShowsWhoWaitsForWhatAndSinceWhen) {
  Watermark mark;
  const auto before = steady_clock::now();
  Sleeper sleeper([&] {
    const WaitLabel label("my commit");
    std::ignore = mark.wait(42);
  });
  const auto asleep_by = steady_clock::now();
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  const auto at_least = steady_clock::now() - asleep_by;

  const WaiterInfo waiter = only_waiter();
  EXPECT_EQ(waiter.process, ::getpid());
  EXPECT_EQ(waiter.thread, sleeper.id());
  EXPECT_TRUE(waiter.alive);
  EXPECT_EQ(waiter.label, "my commit");
  EXPECT_EQ(to_string(waiter.kind), "watermark");
  EXPECT_EQ(waiter.object, address_of(mark));
  EXPECT_EQ(waiter.target, 42U);
  EXPECT_GE(waiter.asleep, at_least);
  EXPECT_LE(waiter.asleep, steady_clock::now() - before);

  mark.advance(42);
  sleeper.join();
  EXPECT_TRUE(waiters().empty());
}

TEST(Waiters, AWaitForSeveralSourcesHasARowForEach) {
  Latch latch;
  ConditionVariable cv;
  const std::stop_source stop;
  const auto region = Region<Watermark>::anonymous();
  const Sleeper sleeper(
      [&] { wait_any(latch, cv.when([] { return false; }), stop.get_token(), region->at_least(3)); });

  std::multimap<WaitKind, std::uintptr_t> rows;
  for (const WaiterInfo& waiter : waiters()) rows.emplace(waiter.kind, waiter.object);
  EXPECT_EQ(rows, (decltype(rows){{WaitKind::latch, address_of(latch)},
                                  {WaitKind::condition_variable, address_of(cv)},
                                  {WaitKind::watermark, address_of(*region)},
                                  {WaitKind::stop, 0}}));
  latch.set();
}

TEST(Waiters, ShowsASetOfDescriptors) {
  Latch latch;
  WaitSet inner;
  inner.add(latch, 0);
  WaitSet set;
  set.add(inner.native_handle(), Io::readable, 0);
  const Sleeper sleeper([&] { set.wait(); });
  EXPECT_EQ(only_waiter().kind, WaitKind::descriptors);
  EXPECT_TRUE(inner.arm());
  latch.set();
}

TEST(Waiters, TimeAsleepSurvivesWakesThatFindThePredicateFalse) {
  ConditionVariable cv;
  std::mutex mutex;
  int looks = 0;
  bool done = false;
  const Sleeper sleeper([&] {
    std::unique_lock lock(mutex);
    cv.wait(lock, [&] { return ++looks, done; });
  });
  const auto asleep_by = steady_clock::now();
  cv.notify_all();
  poll_until([&] { return std::scoped_lock(mutex), looks > 1; });
  const auto at_least = steady_clock::now() - asleep_by;
  EXPECT_GE(only_waiter().asleep, at_least);

  const std::scoped_lock lock(mutex);
  done = true;
  cv.notify_all();
}

TEST(Waiters, NoRowMixesTwoWaits) {
  constexpr std::uint64_t kRounds = 500;
  const auto label_for = [](std::uint64_t target) {
    return std::string(target % 90, static_cast<char>('a' + target % 26));
  };
  Watermark mark;
  const Thread waiter([&] {
    for (std::uint64_t target = 1; target <= kRounds; ++target) {
      const WaitLabel label(label_for(target));
      std::ignore = mark.wait(target);
    }
  });
  while (mark.value() < kRounds) {
    for (const WaiterInfo& row : waiters()) {
      EXPECT_EQ(row.label, label_for(row.target));
      mark.advance(row.target);
    }
  }
}

TEST(WaitLabel, TheInnermostCountsUntilItsScopeEnds) {
  Watermark step;
  const Thread sleeper([&] {
    {
      const WaitLabel outer("outer");
      {
        const WaitLabel inner(std::string("a temporary that is too long for a short string"));
        std::ignore = step.wait(1);
      }
      std::ignore = step.wait(2);
    }
    std::ignore = step.wait(3);
  });
  const WaitLabel other_thread("not the sleeper's");
  for (const char* expected : {"a temporary that is too long for a short string", "outer", ""}) {
    poll_until([&] {
      const std::vector<WaiterInfo> all = waiters();
      return !all.empty() && all[0].target > step.value();
    });
    EXPECT_EQ(only_waiter().label, expected);
    step.advance(step.value() + 1);
  }
}

// The label of a wait by this thread.
std::string own_label() {
  Latch latch;
  WaitSet set;
  set.add(latch, 0);
  EXPECT_TRUE(set.arm());
  return only_waiter().label;
}

TEST(WaitLabel, MayEndInAnyOrder) {
  std::array order{0, 1, 2};
  do {
    std::map<int, std::unique_ptr<WaitLabel>> labels;
    for (int i = 0; i < 3; ++i) labels[i] = std::make_unique<WaitLabel>(std::to_string(i));
    for (const int ended : order) {
      labels.erase(ended);
      EXPECT_EQ(own_label(), labels.empty() ? "" : std::to_string(labels.rbegin()->first));
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(WaitLabelDeathTest, SaysThatItHasEndedOnAnotherThread) {
  const auto move_away = [] {
    std::optional<WaitLabel> label(std::in_place, "mine");
    Thread([&] { label.reset(); }).join();
  };
  EXPECT_DEATH(move_away(), "must end on the thread that made it");
}

TEST(Waiters, ASetsRowsShowItsCurrentWait) {
  std::array<Latch, 3> latches;
  WaitSet set;
  const Source first = set.add(latches[0], 0);
  for (Latch& latch : std::span(latches).subspan(1)) set.add(latch, 0);
  EXPECT_TRUE(set.wait_for(std::chrono::milliseconds(1)).empty());
  set.modify(first, latches[2]);
  const auto before = steady_clock::now();
  const Sleeper sleeper([&] {
    const WaitLabel label("second wait");
    set.wait();
  });
  std::multiset<std::uintptr_t> objects;
  for (const WaiterInfo& row : waiters()) {
    objects.insert(row.object);
    EXPECT_EQ(row.label, "second wait");
    EXPECT_EQ(row.thread, sleeper.id());
    EXPECT_LE(row.asleep, steady_clock::now() - before);
  }
  EXPECT_EQ(objects, (std::multiset{address_of(latches[1]), address_of(latches[2]), address_of(latches[2])}));
  latches[1].set();
}

TEST(WaitLabel, KeepsAnyBytes) {
  const std::string bytes("\0\x1b[2J\xff\n", 7);
  EXPECT_EQ(shown_label(bytes), bytes);
}

TEST(WaitLabel, ALongOneIsCutBetweenCharacters) {
  const std::string full(WaitLabel::kLongest, 'x');
  EXPECT_EQ(shown_label(full), full);
  EXPECT_EQ(shown_label(full + "y"), full);
  EXPECT_EQ(shown_label(full.substr(2) + "€"), full.substr(2));
}

}  // namespace
}  // namespace latchkey::test
