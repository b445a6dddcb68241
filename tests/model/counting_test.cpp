// Semaphore, Countdown and Barrier: between threads, and between members that die or are stopped.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/barrier.hpp>
#include <latchkey/countdown.hpp>
#include <latchkey/semaphore.hpp>
#include <latchkey/wait_any.hpp>

namespace latchkey::model::counting {
namespace {

using Semaphore = BasicSemaphore<Platform>;
using Permit = BasicPermit<Platform>;
using Countdown = BasicCountdown<Platform>;
using Barrier = BasicBarrier<Platform>;

// Unless a check allows time, no wait may need a second look.
struct Members {
  explicit Members(unsigned holds) : region({.holds = holds}) {}

  void require_no_holds() {
    Semaphore other(100);
    std::vector<Permit> all;
    while (all.size() < region.table().hold_capacity) all.push_back(other.hold());
  }

  Process process{{.slots = 0}};
  Region region;
};

// Three threads that queue have too many schedules for any search but at random.
constexpr Search kLongRace{.preemptions = -1, .deep_preemptions = -1, .random = 5000};
constexpr Search kMiddlingRace{.preemptions = 0, .deep_preemptions = 1, .random = 5000};
constexpr Search kShortRace{.preemptions = 1, .deep_preemptions = 2, .random = 2000};

// Runs body() under the lock of the one bucket.
void in_bucket(const std::function<void()>& body) {
  const int object = 0;
  detail::Bucket<Platform>::try_locked(detail::Runtime<Platform>::table_of(&object), &object,
                                       [&](auto) { body(); });
}

// Its next holder unlinks the slots that were abandoned.
void visit_bucket() {
  in_bucket([] {});
}

// Runs body() as if in the middle of a move of permits, if there is a lane for that. It uses a hold.
void in_a_lane(Semaphore& semaphore, const std::function<void()>& body) {
  const detail::Holds<Platform> holds(detail::Runtime<Platform>::table_of(&semaphore), &semaphore);
  const detail::HoldIndex index = holds.take();
  holds[index].set_stake(detail::Stake::of(detail::Stake::Kind::no_permits, /*incarnation=*/0));
  holds.in_lane(index, [&](detail::Lane) { body(); });
  holds.end_with_stake(index);
}

// Adds a permit that is reserved for a waiter who has died.
void leave_reserved(Semaphore& semaphore) {
  Platform::waiters_are_due = true;
  auto source = detail::SemaphoreAccess::acquiring(semaphore, 2);
  const auto queue_and_release = [&] {
    detail::WaitOp<Platform> op(Waiter(source.table()));
    op.start(source), semaphore.release(), sleep_for(kBriefly);
  };
  run({[&] { dying(queue_and_release, Death::asleep); }});
}

// Long enough for a few looks for a death, and too short for an ordinary second look.
constexpr auto kToSeeADeath = 300ms;

TEST(Semaphore, HandsOverDataAndMayBeDestroyedAtOnce) {
  check(kEverySchedule, [] {
    Process process;
    std::optional<Semaphore> permits(std::in_place);
    Semaphore& signal = *permits;
    Plain<int> data = 0;
    const bool only_looks = maybe();
    run({[&] { data = 1, signal.release(); },
         [&] {
           only_looks ? void(wait_any<Platform>(signal.available())) : signal.acquire(), require(data == 1),
               permits.reset();
         }});
  });
}

TEST(Semaphore, WithOnePermitIsALock) {
  check(kLongRace, [] {
    Process process;
    Platform::waiters_are_due = maybe();
    Semaphore permits(1);
    Plain<int> turns = 0;
    const auto count_turn = [&] {
      const Permit one = permits.hold();
      turns = turns + 1;
    };
    run({count_turn, count_turn, count_turn});
    require(turns == 3 && permits.try_acquire() && !permits.try_acquire());
  });
}

TEST(Semaphore, EachReleaseReachesASleeper) {
  check(kLongRace, [] {
    Process process;
    Platform::waiters_are_due = maybe();
    Semaphore permits;
    const bool together = maybe();
    run({[&] { permits.acquire(); }, [&] { await_sleep(1), permits.acquire(); },
         [&] { await_sleep(2), together ? permits.release(2) : (permits.release(), permits.release()); }});
    require(permits.value() == 0);
  });
}

TEST(Semaphore, ASleeperIsWokenThoughAnotherReleaseWasOvertaken) {
  check(kLongRace, [] {
    Process process;
    Semaphore permits;
    run({[&] { permits.acquire(); }, [&] { await_sleep(1), permits.acquire(); },
         [&] {
           await_sleep(2), permits.release(), permits.release();
           if (permits.try_acquire()) permits.release();
         }});
  });
}

TEST(Semaphore, ATimeoutLosesNoPermitAndNoWake) {
  check(kLongRace, [] {
    Process process;
    Platform::waiters_are_due = maybe();
    Semaphore permits;
    run({[&] {
           if (permits.try_acquire_for(kBriefly)) permits.release();
         },
         [&] { permits.acquire(); }, [&] { permits.release(); }});
    require(permits.value() == 0);
  });
}

TEST(Semaphore, PermitsCollectForALargeRequestThatIsDue) {
  check(kShortRace, [] {
    Process process;
    Platform::waiters_are_due = true;
    Semaphore permits;
    run({[&] { permits.acquire(2); },
         [&] { await_sleep(1), permits.release(), require(!permits.try_acquire()), permits.release(); }});
  });
}

TEST(Semaphore, ThoseBehindALargeRequestGoOnWhenItIsCancelled) {
  check(kLongRace, [] {
    Process process;
    Platform::waiters_are_due = true;
    Semaphore permits;
    StopSource stop;
    const bool only_looks = maybe();
    run({[&] { require(!permits.acquire(stop.get_token(), 2)); },
         [&] {
           await_sleep(1), only_looks ? void(wait_any<Platform>(permits.available())) : permits.acquire();
         },
         [&] { await_sleep(1), permits.release(), stop.request_stop(); }});
  });
}

TEST(Semaphore, IsNotAvailableWhileItsPermitsAreReserved) {
  check(kLongRace, [] {
    Process process;
    Platform::waiters_are_due = true;
    Semaphore permits;
    run({[&] { permits.acquire(2); },
         [&] {
           await_sleep(1), permits.release(), require(!permits.available().ready()), permits.release(2);
         },
         [&] { await_sleep(1), wait_any<Platform>(permits.available()), require(permits.value() != 2); }});
  });
}

TEST(Semaphore, NobodyIsStrandedByASlowHolderOfTheBucket) {
  check(kLongRace, [] {
    Process process;
    allow_slow_holders();
    Platform::waiters_are_due = true;
    Semaphore permits;
    run({[&] { permits.acquire(); }, [&] { wait_any<Platform>(permits.available()); },
         [&] { permits.release(), permits.release(); }});
    visit_bucket();
  });
}

TEST(Semaphore, IsReleasedByASignalHandler) {
  check(kEverySchedule, [] {
    Process process;
    Semaphore permits;
    run({[&] { interrupted_by([&] { permits.release(); }, [&] { permits.acquire(); }); }});
  });
}

TEST(Semaphore, AReleaserDies) {
  check(kShortRace, [] {
    Members m(1);
    allow_time(2s);
    Semaphore permits;
    Ghost<unsigned> served;
    run({[&] { dying([&] { permits.release(); }); }, [&] { permits.acquire(), ++served.edit(); },
         [&] { m.region.await_death(1), served.get() + permits.value() == 0 ? permits.release() : void(); }});
  });
}

TEST(Semaphore, ASourceThatADeadReleaserLeftQueuedIsWokenAgain) {
  check(kEverySchedule, [] {
    Members m(1);
    Semaphore permits;
    auto source = permits.available(2);
    detail::WaitOp<Platform> op(Waiter(m.region.table()));
    op.start(source);
    run({[&] { dying([&] { permits.release(); }); }});
    op.start(source), require(!source.ready());  // A second look.
    permits.release(2);
    require(!op.pending());
  });
}

TEST(Semaphore, ASourceThatFindsTheBucketLockedIsWokenAgain) {
  check(kEverySchedule, [] {
    Members m(1);
    allow_slow_holders();
    Semaphore permits;
    leave_reserved(permits);
    auto source = permits.available();
    detail::WaitOp<Platform> op(Waiter(m.region.table()));
    op.start(source);
    in_bucket([&] { require(!source.ready()); });
    require(!op.pending() && source.ready());
  });
}

TEST(Semaphore, AWaiterDies) {
  check(kLongRace, [] {
    Members m(1);
    allow_time(2s);
    Platform::waiters_are_due = maybe();
    Semaphore permits;
    run({[&] { dying([&] { require(!permits.try_acquire_for(kBriefly, 2)); }); }, [&] { permits.acquire(); },
         [&] { permits.release(); }});
  });
}

TEST(Permit, InARegionHandsOverDataAndItsSemaphoreMayBeDestroyedAtOnce) {
  check(kShortRace, [] {
    Members m(2);
    std::optional<Semaphore> permits(std::in_place, 1);
    Plain<int> data = 0;
    Ghost<unsigned> taken;
    const bool holds = maybe();
    run({[&] {
           const Permit one = permits->hold();
           ++taken.edit(), data = 1;
         },
         [&] {
           await_count(taken), holds ? permits->hold().release() : permits->acquire(), require(data == 1),
               permits.reset();
         }});
  });
}

TEST(Permit, InARegionServesAllWithNoSecondLook) {
  check(kLongRace, [] {
    Members m(3);
    Platform::waiters_are_due = maybe();
    Semaphore permits(2);
    run({[&] { permits.hold(2).release(); }, [&] { permits.hold().release(); },
         [&] { std::ignore = permits.try_hold_for(kBriefly); }});
    require(permits.value() == 2);
    m.require_no_holds();
  });
}

TEST(Permit, AReservationThatNobodyIsLeftForKeepsNobodyOut) {
  check(kEverySchedule, [] {
    Members m(1);
    Platform::waiters_are_due = true;
    Semaphore permits(1);
    Permit one = permits.hold();
    require(!permits.try_acquire_for(kBriefly));
    one.release();
    require(maybe() ? permits.try_hold().has_value() : permits.available().ready());
  });
}

TEST(Permit, AReservationThatNobodyIsLeftForKeepsNobodyOutOfALockedBucket) {
  check(kEverySchedule, [] {
    Members m(1);
    allow_slow_holders();
    Semaphore permits;
    leave_reserved(permits);
    require(permits.available().ready());  // This drops the dead from the line.
    in_bucket([&] { require(maybe() ? permits.try_hold().has_value() : permits.available().ready()); });
  });
}

TEST(Permit, AWaiterThatGivesUpTakesItsReservationAlong) {
  check(kEverySchedule, [] {
    Members m(1);
    allow_slow_holders();
    Platform::waiters_are_due = true;
    Semaphore permits;
    auto source = detail::SemaphoreAccess::acquiring(permits, 2);
    detail::WaitOp<Platform> op(Waiter(m.region.table()));
    op.start(source), permits.release();
    in_bucket([&] { require(!permits.try_hold()), op.cancel(), require(permits.try_hold().has_value()); });
  });
}

TEST(Permit, IsTakenAndReturnedWhereverAnotherHolderIsStopped) {
  check(kLongRace, [] {
    Members m(2);
    allow_slow_holders();
    Semaphore permits(3);
    Ghost<unsigned> resumed;
    run({[&] { stopped_until(resumed, [&] { permits.hold().release(); }); },
         [&] {
           for (int i = 0; i < 2; ++i) require(permits.try_hold(2).has_value());

           ++resumed.edit();
         }});
    require(permits.value() == 3);
  });
}

TEST(Permit, ASleeperIsWokenWhenALaneIsFreed) {
  check(kMiddlingRace, [] {
    Members m(3);
    Semaphore permits(2);
    const auto take_turn = [&] { permits.hold().release(); };
    in_a_lane(permits, [&] { run({take_turn, take_turn}); });
    require(permits.value() == 2);
    m.require_no_holds();
  });
}

TEST(Permit, TheDeadGiveUpTheirLanes) {
  check(within(1), [] {
    Members m(3);
    Semaphore permits(3);
    Semaphore other(3);
    in_a_lane(other, [&] {
      run({[&] { dying([&] { permits.hold(2).release(); }); },
           [&] { m.region.await_death(1), require(other.try_hold().has_value()); }});
    });
    require(permits.value() == 3 && other.value() == 3);
  });
}

TEST(Permit, ComesBackWhereverItsHolderDies) {
  check(kMiddlingRace, [] {
    Members m(2);
    allow_time(2s);
    Semaphore permits(3);
    const std::ptrdiff_t wanted = 1 + choose(2);
    run({[&] { dying([&] { permits.hold(2).release(); }); }, [&] { permits.hold(wanted).release(); }});
    require(permits.value() == 3);
    m.require_no_holds();
  });
}

TEST(Permit, TheFirstInLineSoonLearnsOfADeath) {
  check(within(1), [] {
    Members m(2);
    allow_time(kToSeeADeath);
    Semaphore permits(1);
    const bool only_looks = maybe();
    std::optional<Permit> permit;
    run({[&] { permit = permits.hold(); }});
    run({[&] { await_sleep(2), dying([] {}); },
         [&] { only_looks ? void(wait_any<Platform>(permits.available())) : permits.acquire(); }});
  });
}

TEST(Permit, ComesBackOnceThoughThoseWhoReturnItDieToo) {
  check(within(1), [] {
    Members m(1);
    Semaphore permits(3);
    run({[&] { dying([&] { permits.hold(2).release(); }); },
         [&] { m.region.await_death(1), dying([&] { require(permits.value() <= 3); }); }});
    require(permits.value() == 3);
    m.require_no_holds();
  });
}

TEST(Permit, ComesBackOnceThoughTwoFindItsHolderDead) {
  check(kLongRace, [] {
    Members m(2);
    Semaphore permits(2);
    std::optional<Permit> permit;
    const auto take_all = [&] { m.region.await_death(1), permits.hold(2).release(); };
    run({[&] { permit = permits.hold(2), dying([] {}); }, take_all, take_all});
    require(permits.value() == 2);
  });
}

TEST(Permit, ComesBackWhenItsHoldIsNeededForAnotherSemaphore) {
  check(kEverySchedule, [] {
    Members m(1);
    Semaphore permits(3);
    Semaphore other(3);
    run({[&] { dying([&] { permits.hold(2).release(); }); }});
    other.hold().release();
    require(permits.value() == 3 && other.value() == 3);
  });
}

TEST(Permit, AnotherSemaphoresMoveLeavesADeadOnesAlone) {
  check(kEverySchedule, [] {
    Members m(2);
    Semaphore permits(3);
    Semaphore other(3);
    Permit kept = other.hold();
    other.hold().release();
    run({[&] { dying([&] { permits.hold(2).release(); }); }});
    kept.release();
    require(permits.value() == 3 && other.value() == 3);
  });
}

TEST(Permit, IsNotGivenToASemaphoreThatWasBuiltInItsPlace) {
  check(kEverySchedule, [] {
    Members m(2);
    std::optional<Semaphore> permits(std::in_place, 3);
    run({[&] { dying([&] { permits->hold(2).release(); }); }});
    permits.emplace(3);
    if (maybe()) permits->hold().release();
    m.require_no_holds();
    require(permits->value() == 3);
  });
}

TEST(Permit, AStoppedHolderDelaysNoReturnAndNoTimeout) {
  check(kLongRace, [] {
    Members m(3);
    allow_slow_holders();
    Semaphore permits(2);
    Ghost<unsigned> taken;
    Ghost<unsigned> resumed;
    run({[&] { await_count(taken), stopped_until(resumed, [&] { permits.hold().release(); }); },
         [&] {
           Permit own = permits.hold();
           ++taken.edit();
           require(!permits.try_hold_for(kBriefly, 2));
           own.release();
           ++resumed.edit();
           permits.hold(2).release();
         }});
    require(permits.value() == 2);
  });
}

TEST(Permit, ThatFoundNoLaneReachesASleeper) {
  check(kLongRace, [] {
    Members m(3);
    if (maybe()) allow_slow_holders();
    Semaphore permits(1);
    Plain<int> data = 0;
    Ghost<unsigned> taken;
    in_a_lane(permits, [&] {
      run({[&] {
             const Permit own = permits.hold();
             ++taken.edit(), data = 1;
           },
           [&] { await_count(taken), permits.acquire(), require(data == 1); },
           [&] { await_count(taken), in_a_lane(permits, [] {}); }});
    });
  });
}

// The second wake finds the first one's token, and the Semaphore's word has not changed.
TEST(Permit, ThatFoundNoLaneReachesAWaiterThatWasWokenAlready) {
  check(kMiddlingRace, [] {
    Members m(3);
    Semaphore permits(1);
    Ghost<unsigned> taken;
    in_a_lane(permits, [&] {
      run({[&] {
             Permit own = permits.hold();
             ++taken.edit(), await_sleep(2);
             in_a_lane(permits, [&] { detail::Bucket<Platform>::wake(&permits), own.release(); });
           },
           [&] { await_count(taken), permits.acquire(); }});
    });
  });
}

TEST(Permit, ThatFoundNoLaneReachesWhoeverComesLater) {
  check(kEverySchedule, [] {
    Members m(3);
    Semaphore permits(1);
    Ghost<unsigned> left;
    in_a_lane(permits, [&] {
      run({[&] {
             Permit own = permits.hold();
             in_a_lane(permits, [&] { own.release(); }), ++left.edit();
           },
           [&] { await_count(left), permits.acquire(); }});
    });
  });
}

TEST(Countdown, HandsOverAllDataAndMayBeDestroyedAtOnce) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    std::optional<Countdown> owned(std::in_place, 3);
    Countdown& left = *owned;
    std::array<Plain<int>, 2> data{};
    run({[&] { data[0] = 1, left.count_down(); }, [&] { data[1] = 1, left.count_down(2); },
         [&] { left.wait(), require(data[0] + data[1] == 2), owned.reset(); }});
  });
}

TEST(Countdown, WakesAllThoughOneGivesUp) {
  check(kLongRace, [] {
    Process process;
    if (maybe()) allow_slow_holders();
    Countdown left(2);
    run({[&] { left.arrive_and_wait(); }, [&] { require(!left.wait_for(kBriefly) || left.value() == 0); },
         [&] { left.count_down(); }});
    visit_bucket();
  });
}

TEST(Countdown, TheLastToCountDies) {
  check(kShortRace, [] {
    Members m(0);
    allow_time(2s);
    Countdown left(1);
    run({[&] { dying([&] { left.count_down(); }); }, [&] { left.wait(); },
         [&] { m.region.await_death(1), left.count_down(left.value()); }});
  });
}

TEST(Barrier, NobodyPassesEarlyThoughOneRunsAheadAndWakesAreSpurious) {
  check(kMiddlingRace, [] {
    Process process;
    Barrier barrier(2);
    std::array<Plain<int>, 2> data{};
    const auto take_part = [&](unsigned me) {
      allow_early_wake();
      data[me] = 1;
      require(barrier.arrive_and_wait() && data[1 - me] == 1 && barrier.arrive_and_wait());
      data[me] = 2;
    };
    run({[&] { take_part(0); }, [&] { take_part(1); }});
  });
}

TEST(Barrier, ThreeGoThroughTwoPhasesAndOneDrops) {
  check(kLongRace, [] {
    Process process;
    Barrier barrier(3);
    Plain<int> data = 0;
    const auto stay = [&] { require(barrier.arrive_and_wait() && barrier.arrive_and_wait() && data == 1); };
    run({stay, stay, [&] { require(barrier.arrive_and_wait()), data = 1, barrier.arrive_and_drop(); }});
  });
}

TEST(Barrier, AllAgreeWhetherATimeoutAStopOrACloseCameFirst) {
  check(kShortRace, [] {
    Process process;
    Barrier barrier(2);
    StopSource stop;
    std::array<Ghost<bool>, 2> passed;
    const unsigned way = choose(3);
    run({[&] {
           passed[0].edit() =
               way == 0 ? barrier.arrive_and_wait_for(kBriefly) : barrier.arrive_and_wait(stop.get_token());
         },
         [&] { passed[1].edit() = barrier.arrive_and_wait(); },
         [&] { way == 1   ? void(stop.request_stop())
               : way == 2 ? barrier.close()
                          : void(); }});
    require(passed[0].get() == passed[1].get());
    require(barrier.broken() == (way == 2 || !passed[0].get()));
  });
}

TEST(Barrier, PartiesComeAndGoWithNoSecondLook) {
  check(kShortRace, [] {
    Members m(2);
    Barrier barrier;
    const auto take_part = [&] {
      const Barrier::Party party = barrier.join();
      require(barrier.arrive_and_wait());
    };
    run({take_part, take_part});
    require(barrier.parties() == 0 && !barrier.broken());
  });
}

TEST(Barrier, NeverWaitsForAPartyThatDies) {
  check(kShortRace, [] {
    Members m(2);
    allow_time(2s);
    Barrier barrier(1);
    run({[&] {
           dying([&] {
             const Barrier::Party party = barrier.join();
             std::ignore = barrier.arrive_and_wait_for(kBriefly);
           });
         },
         [&] { std::ignore = barrier.arrive_and_wait() && barrier.arrive_and_wait(); }});
    require(barrier.broken() || barrier.parties() == 1);
    m.require_no_holds();
  });
}

TEST(Barrier, ASleeperSoonLearnsOfTheDeathOfAPartyThatJoinedLater) {
  check(kEverySchedule, [] {
    Members m(1);
    allow_time(kToSeeADeath);
    Barrier barrier(2);
    std::optional<Barrier::Party> party;
    run({[&] { await_sleep(2), party = barrier.join(), dying([] {}); },
         [&] { require(!barrier.arrive_and_wait()); }});
  });
}

TEST(Barrier, BreaksThoughWhoeverNeededTheDeadPartysHoldDiesToo) {
  check(kEverySchedule, [] {
    Members m(1);
    Barrier barrier;
    Barrier other;
    std::optional<Barrier::Party> party;
    run({[&] { party = barrier.join(), dying([] {}); },
         [&] { m.region.await_death(1), dying([&] { other.join().leave(); }); }});
    require(barrier.broken());
  });
}

}  // namespace
}  // namespace latchkey::model::counting
