// Semaphores, Countdowns and Barriers between members that are killed or stopped.
#include <latchkey/barrier.hpp>
#include <latchkey/countdown.hpp>
#include <latchkey/semaphore.hpp>

#include <deque>
#include <list>
#include <random>

#include "region/fixture.hpp"
#include "support/stepping.hpp"

namespace latchkey::test::counting {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::ptrdiff_t kPermits = 7;

struct Counters {
  Semaphore permits{kPermits};
  Semaphore other{kPermits};
  Countdown left{2};
  Barrier barrier;
  SharedMutex pages;
  std::atomic<bool> finished{false};
};

// A child that has what take() returns, and then sleeps.
Child holder_of(auto take) {
  return idle_child([&] { new auto(take()); });
}

std::ptrdiff_t below(auto& random, std::size_t limit) {
  return static_cast<std::ptrdiff_t>(random() % limit);
}

void renew(auto& object, auto... arguments) { std::construct_at(&object, arguments...); }

class Counting : public RegionTest {
 protected:
  static constexpr std::size_t kHolds = 3;

  void expect_all_permits_and_holds_free() const {
    EXPECT_EQ(region->permits.value(), kPermits);
    std::array<Permit, kHolds> all;
    for (Permit& each : all) each = region->other.hold();
  }

  // A look that nobody asked for comes every second, and for a death 16 times as often.
  static void expect_soon_after_death(Child& victim, Child& survivor) {
    const Clock::time_point start = Clock::now();
    victim.kill();
    EXPECT_TRUE(survivor.succeeds());
    EXPECT_LT(Clock::now() - start, 800ms);
  }

  const Region<Counters> region =
      Region<Counters>::create(path, {.waiters = 8, .members = 8, .holds = kHolds});
};

TEST_F(Counting, EachWakesAnotherProcessAtOnce) {
  const auto expect_woken = [](const auto& source, const std::function<void()>& wake) {
    WaitSet set;
    set.add(source, 1);
    ASSERT_TRUE(set.arm());
    EXPECT_TRUE(in_child(wake));
    EXPECT_TRUE(is_readable(set));
    EXPECT_THAT(tags_of(set.poll()), ElementsAre(1));
  };
  expect_woken(region->permits.available(kPermits + 1), [&] { region->permits.release(); });
  expect_woken(region->left.done(), [&] { region->left.count_down(2); });
  renew(region->barrier, 2);
  expect_woken(region->barrier.arrive(), [&] { EXPECT_TRUE(region->barrier.arrive_and_wait()); });
  expect_woken(region->barrier.arrive(), [&] { region->barrier.close(); });
}

TEST_F(Counting, APermitComesBackAtItsHoldersDeathAndAnAcquiredOneDoesNot) {
  Child victim = holder_of([&] { return region->permits.acquire(1), region->permits.hold(4); });
  EXPECT_FALSE(region->permits.try_acquire(3));
  victim.kill();
  EXPECT_TRUE(region->permits.try_acquire(kPermits - 1));
  EXPECT_EQ(region->permits.value(), 0);
}

TEST_F(Counting, SleepersSoonLearnOfAHoldersDeath) {
  const std::array<std::function<void()>, 3> waits{
      [&] { region->permits.acquire(2), region->permits.release(2); },
      [&] { const Permit all = region->permits.hold(kPermits); },
      [&] { wait_any(region->permits.available()); }};
  for (const auto& wait : waits) {
    Child victim = holder_of([&] { return region->permits.hold(kPermits); });
    Child survivor = sleeping_child(wait);
    expect_soon_after_death(victim, survivor);
  }
  expect_all_permits_and_holds_free();
}

TEST_F(Counting, ASleeperWatchesForDeathsOnlyOnceSomethingIsHeld) {
  renew(region->barrier, 2);
  Child survivor = sleeping_child([&] { EXPECT_FALSE(region->barrier.arrive_and_wait()); });
  const Child acquirer = sleeping_child([&] { region->permits.acquire(kPermits + 1); });
  const auto sleeps = [&] { return times_blocked(survivor.pid()) + times_blocked(acquirer.pid()); };
  const long before = sleeps();
  std::this_thread::sleep_for(150ms);
  EXPECT_LE(sleeps() - before, 2);
  Child victim = holder_of([&] { return region->barrier.join(); });
  expect_soon_after_death(victim, survivor);
}

TEST_F(Counting, PermitsComeAndGoWhileTheirBucketIsLocked) {
  const auto come_and_go = [&] {
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(region->permits.try_hold(kPermits));
    EXPECT_EQ(region->permits.value(), kPermits);
  };
  const auto& table = detail::Runtime<Platform>::table_of(&region->permits);
  EXPECT_TRUE(detail::Bucket<Platform>::try_locked(table, &region->permits,
                                                   [&](auto) { EXPECT_TRUE(in_child(come_and_go)); }));
}

TEST_F(Counting, AMemberThatLeavesTheRegionGivesUpItsPermit) {
  Permit permit = Region<Counters>::open(path)->permits.hold(2);
  EXPECT_EQ(region->permits.value(), kPermits);
  permit.release();
  expect_all_permits_and_holds_free();
}

TEST_F(Counting, InTheChildOfAForkTheGuardsAreStillTheParents) {
  Permit permit = region->permits.hold(2);
  Barrier::Party party = region->barrier.join();
  EXPECT_TRUE(in_child([&] { permit.release(), party.leave(); }));
  EXPECT_EQ(region->permits.value(), kPermits - 2);
  EXPECT_EQ(region->barrier.parties(), 1);
  EXPECT_FALSE(region->barrier.broken());
}

TEST_F(Counting, APartyThatHasLeftMayDie) {
  const Barrier::Party party = region->barrier.join();
  idle_child([&] { region->barrier.join().leave(); }).kill();
  EXPECT_TRUE(region->barrier.arrive_and_wait());
  holder_of([&] { return region->barrier.join(); }).kill();
  EXPECT_TRUE(region->barrier.broken());
}

TEST_F(Counting, AFullTableRefusesAndChangesNothing) {
  const Permit permit = region->permits.hold();
  const Barrier::Party party = region->barrier.join();
  region->pages.lock_shared();
  EXPECT_TRUE(refuses(ENOSPC, "another hold", [&] { std::ignore = region->permits.hold(); }));
  EXPECT_TRUE(refuses(ENOSPC, "another hold", [&] { std::ignore = region->barrier.join(); }));
  region->pages.unlock_shared();
  EXPECT_EQ(region->permits.value(), kPermits - 1);
  EXPECT_EQ(region->barrier.parties(), 1);
}

TEST_F(Counting, WhoeverNeedsTheHoldsOfTheDeadSettlesThem) {
  holder_of([&] {
    return std::tuple(region->permits.hold(2), region->barrier.join(), region->permits.hold(3));
  }).kill();
  for (std::size_t i = 0; i < kHolds; ++i) region->pages.lock_shared();
  EXPECT_EQ(region->permits.value(), kPermits);
  EXPECT_TRUE(region->barrier.broken());
  for (std::size_t i = 0; i < kHolds; ++i) region->pages.unlock_shared();
}

TEST_F(Counting, TheDeadLeaveAloneWhatIsBuiltInTheirObjectsPlace) {
  for (const bool used_first : {false, true}) {
    holder_of([&] { return std::pair(region->permits.hold(2), region->barrier.join()); }).kill();
    renew(region->permits, kPermits);
    renew(region->barrier);
    if (used_first) region->permits.hold().release(), region->barrier.join().leave();
    expect_all_permits_and_holds_free();
    EXPECT_EQ(region->permits.value(), kPermits);
    EXPECT_FALSE(region->barrier.broken());
  }
}

// Random calls by several members, beside plain sums. To the others, closing a Region is a death.
class PermitProperty : public RegionTest {
 protected:
  struct Member {
    Region<Counters> region;
    std::vector<Permit> permits{};
  };

  // A wait that no thread sleeps in, so that it looks again only when it has been woken.
  struct Request {
    Request(Semaphore& semaphore, std::ptrdiff_t permits)
        : count(permits),
          source(detail::SemaphoreAccess::holding(semaphore, permits)),
          op(detail::Waiter<Platform>(source.table())) {}
    std::ptrdiff_t count;
    decltype(detail::SemaphoreAccess::holding(std::declval<Semaphore&>())) source;
    detail::WaitOp<Platform> op;
  };

  void step() {
    Member& member = members[random() % members.size()];
    const std::ptrdiff_t count = 1 + below(random, 4);
    switch (random() % 8) {
      case 0:
        if (free < 2 * kPermits) member.region->permits.release(count), free += count;
        break;
      case 1:
        count_try(member.region->permits.try_acquire(count), count);
        break;
      case 2:
      case 3:
        member.permits.push_back(member.region->permits.try_hold(count).value_or(Permit()));
        count_try(member.permits.back().count() != 0, count);
        break;
      case 4:
        if (!member.permits.empty()) free += member.permits.back().count(), member.permits.pop_back();
        break;
      case 5:
        if (line.size() < 8) line.emplace_back(own->permits, count);
        break;
      case 6:
        if (!line.empty()) line.erase(std::next(line.begin(), below(random, line.size())));
        break;
      default:
        if (random() % 4 == 0) replace(member);
    }
  }

  void count_try(bool taken, std::ptrdiff_t count) {
    if (line.empty() || free < count) {
      EXPECT_EQ(taken, free >= count);
    }
    if (taken) free -= count;
  }

  void replace(Member& member) {
    for (const Permit& permit : member.permits) free += permit.count();
    member.region = Region<Counters>::open(path);
    member.permits.clear();
    EXPECT_EQ(own->permits.value(), free);
  }

  void serve_the_woken() {
    const auto is_woken = [](const Request& request) { return !request.op.pending(); };
    for (auto woken = line.begin(); (woken = std::ranges::find_if(line, is_woken)) != line.end();) {
      woken->op.start(woken->source);
      if (!woken->op.resume([&](bool) { return woken->source.try_complete(); })) continue;
      EXPECT_EQ(own->permits.value(), free - woken->count);
      line.erase(woken);
    }
  }

  std::mt19937 random{seed()};
  const Region<Counters> own = Region<Counters>::create(path, {.waiters = 16, .members = 8});
  std::deque<Member> members;
  std::list<Request> line;
  std::ptrdiff_t free = kPermits;
};

TEST_F(PermitProperty, AllAreConservedAndTheFirstInLineSleepsOnlyForWantOfThem) {
  for (int i = 0; i < 3; ++i) members.push_back({Region<Counters>::open(path)});
  for (int steps = long_run() ? 1'000'000 : 10'000; steps > 0 && !HasFailure(); --steps) {
    feed_watchdog();
    step();
    serve_the_woken();
    EXPECT_EQ(own->permits.value(), free);
    EXPECT_TRUE(line.empty() || line.front().count > free);
  }
}

class CountingAtAnyInstruction : public Counting {
 protected:
  void SetUp() override { SKIP_WITHOUT_STEPPING(); }

  // For each instruction of call(), runs before(), has a child raise the signal there, and runs after(child).
  // Unless the run is long, it takes one instruction in `stride`.
  void at_each_step(int signal, std::size_t stride, const std::function<void()>& before,
                    const std::function<void()>& call, const std::function<void(Child&)>& after) {
    if (long_run()) stride = 1;
    std::size_t rounds = 0;
    for (std::size_t step = 1 + seed() % stride; !HasFailure(); step += stride, ++rounds) {
      SCOPED_TRACE(step);
      feed_watchdog();
      before();
      region->finished.store(false, std::memory_order_relaxed);
      Child child([&] {
        Interruption(step).run([&] { call(), region->finished.store(true, std::memory_order_relaxed); },
                               [signal] { ::raise(signal); });
      });
      signal == SIGKILL ? void(child.wait()) : await_stopped(child);
      const bool finished = region->finished.load(std::memory_order_relaxed);
      after(child);
      if (finished) break;
    }
    EXPECT_GT(rounds, 3U);
  }

  // It binds the symbols, which a child would otherwise have to step through.
  void rehearse() {
    holder_of([&] { return region->permits.hold(); }).kill();
    expect_all_permits_and_holds_free();
  }
};

TEST_F(CountingAtAnyInstruction, AHolderIsKilled) {
  rehearse();
  bool moves_first = false;
  const auto after = [&](Child&) {
    // Other moves are made before the dead one's hold is looked at.
    const Permit own = region->permits.hold((moves_first = !moves_first) ? 1 : 0);
    EXPECT_EQ(region->permits.value(), kPermits - own.count());
  };
  at_each_step(SIGKILL, 13, [] {}, [&] { region->permits.hold(3).release(); }, after);
  expect_all_permits_and_holds_free();
}

TEST_F(CountingAtAnyInstruction, AMemberIsKilledAsItReturnsADeadOnesPermit) {
  rehearse();
  at_each_step(
      SIGKILL, 13, [&] { holder_of([&] { return region->permits.hold(3); }).kill(); },
      [&] { std::ignore = region->permits.value(); }, [&](Child&) { expect_all_permits_and_holds_free(); });
}

TEST_F(CountingAtAnyInstruction, AStoppedHolderKeepsNobodyWaitingAndLosesNothing) {
  rehearse();
  Permit own;
  WaitSet set;
  set.add(region->permits.available(kPermits), 1);
  const auto after = [&](Child& stopped) {
    EXPECT_FALSE(region->permits.try_hold_for(100us, kPermits));
    std::ignore = region->permits.try_hold_for(100us);
    own.release();
    const bool armed = set.arm();
    stopped.resume();
    EXPECT_TRUE(stopped.succeeds());
    EXPECT_TRUE(!armed || is_readable(set));
    EXPECT_EQ(set.poll().size(), 1U);
  };
  at_each_step(
      SIGSTOP, 23, [&] { own = region->permits.hold(2); }, [&] { region->permits.hold(3).release(); }, after);
  expect_all_permits_and_holds_free();
}

TEST_F(CountingAtAnyInstruction, AStoppedHolderKeepsNobodyFromFreePermits) {
  rehearse();
  const auto after = [&](Child& stopped) {
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(region->permits.try_hold(kPermits - 3));
    stopped.resume();
    EXPECT_TRUE(stopped.succeeds());
  };
  at_each_step(SIGSTOP, 23, [] {}, [&] { region->permits.hold(3).release(); }, after);
  expect_all_permits_and_holds_free();
}

TEST_F(CountingAtAnyInstruction, APartyIsKilled) {
  rehearse();
  const auto before = [&] { renew(region->barrier, 1); };
  const auto take_part = [&] { const Barrier::Party party = region->barrier.join(); };
  at_each_step(SIGKILL, 7, before, take_part, [&](Child&) {
    EXPECT_TRUE(region->barrier.arrive().ready());
    expect_all_permits_and_holds_free();
  });
}

// Victims hold permits and take part in phases until they are killed. Survivors do the same throughout.
class CountingStorm : public RegionTest {
 protected:
  static constexpr std::size_t kVictims = 4;
  static constexpr std::size_t kSurvivors = 2;
  static constexpr std::size_t kHolds =
      2 * (kVictims + kSurvivors) + 2;  // Few, so those of the dead are needed.

  struct Arena {
    Semaphore permits{kPermits};
    std::array<Barrier, 4096> barriers;  // Each is used until it breaks.
    std::atomic<std::size_t> barrier{0};
    std::atomic<std::ptrdiff_t> held_by_survivors{0};
    std::array<std::atomic<std::uint64_t>, kSurvivors> rounds{};
    std::array<std::atomic<bool>, kVictims> at_work{};
    std::atomic<bool> calm{false};
  };

  void take_part() {
    std::size_t number = arena->barrier.load(std::memory_order_relaxed);
    if (number == arena->barriers.size()) return;
    Barrier& barrier = arena->barriers[number];
    const Barrier::Party party = barrier.join();
    if (!barrier.arrive_and_wait())
      arena->barrier.compare_exchange_strong(number, number + 1, std::memory_order_relaxed);
  }

  void survive(std::size_t me) {
    for (std::minstd_rand random(seed() + me); !arena->calm.load(std::memory_order_relaxed);) {
      feed_watchdog();
      if (random() % 16 == 0) take_part();
      const Permit permit = arena->permits.hold(1 + below(random, kPermits));
      const std::ptrdiff_t others =
          arena->held_by_survivors.fetch_add(permit.count(), std::memory_order_relaxed);
      if (others + permit.count() > kPermits) detail::die("a permit was held twice");
      arena->held_by_survivors.fetch_sub(permit.count(), std::memory_order_relaxed);
      arena->rounds[me].fetch_add(1, std::memory_order_relaxed);
    }
  }

  [[noreturn]] void be_victim(std::size_t me, unsigned victim_seed) {
    arena->at_work[me].store(true, std::memory_order_relaxed);
    for (std::minstd_rand random(victim_seed);;) {
      if (random() % 64 == 0) take_part();
      std::ignore = arena->permits.try_hold_for(1us * (random() % 100), 1 + below(random, 3));
    }
  }

  void rage(std::size_t kills) {
    std::array<std::optional<Child>, kVictims> victims;
    for (std::size_t killed = 0; killed < kills;) {
      feed_watchdog();
      const std::size_t place = random() % kVictims;
      if (victims[place]) {
        std::this_thread::sleep_for(1us * (random() % 300));
        ::kill(victims[place]->pid(), SIGKILL);
        ASSERT_EQ(victims[place]->wait(), 128 + SIGKILL);
        killed += arena->at_work[place].exchange(false, std::memory_order_relaxed) ? 1 : 0;
      }
      victims[place].emplace([&, victim_seed = random()] { be_victim(place, victim_seed); });
    }
  }

  std::mt19937 random{seed()};
  const Region<Arena> arena = Region<Arena>::create(path, {.waiters = 16, .members = 16, .holds = kHolds});
};

TEST_F(CountingStorm, ConservesPermitsAndStrandsNoParty) {
  const std::size_t kills_between_calms = long_run() ? 1000 : sanitized() ? 40 : 200;
  for (int calms = long_run() ? 100 : 1; calms > 0; --calms) {
    arena->calm.store(false, std::memory_order_relaxed);
    std::deque<Child> survivors;
    for (std::size_t i = 0; i < kSurvivors; ++i) survivors.emplace_back([this, i] { survive(i); });
    ASSERT_NO_FATAL_FAILURE(rage(kills_between_calms));
    arena->calm.store(true, std::memory_order_relaxed);
    for (Child& survivor : survivors) ASSERT_TRUE(survivor.succeeds());
    ASSERT_EQ(arena->permits.value(), kPermits);
    for (Barrier& barrier : arena->barriers) renew(barrier);
    arena->barrier.store(0, std::memory_order_relaxed);
  }
  for (const auto& rounds : arena->rounds) EXPECT_GT(rounds.load(std::memory_order_relaxed), 0U);
  std::deque<Barrier::Party> every_hold;
  while (every_hold.size() < kHolds) every_hold.push_back(arena->barriers[0].join());
}

}  // namespace
}  // namespace latchkey::test::counting
