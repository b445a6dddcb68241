#include <latchkey/barrier.hpp>
#include <latchkey/countdown.hpp>

#include "common.hpp"

namespace latchkey::test::barriers {
namespace {

[[maybe_unused]] constinit Barrier static_barrier(3);
static_assert(sizeof(Barrier) == 16 && std::is_trivially_destructible_v<Barrier>);

using Wait = std::function<bool(Barrier&, const std::stop_token&, std::chrono::nanoseconds)>;

const std::vector<Wait> kTimed{
    [](auto& b, auto&, auto time) { return b.arrive_and_wait_for(time); },
    [](auto& b, auto&, auto time) { return b.arrive_and_wait_until(system_clock::now() + time); },
};
const std::vector<Wait> kStoppable{
    [](auto& b, auto& stop, auto) { return b.arrive_and_wait(stop); },
    [](auto& b, auto& stop, auto time) { return b.arrive_and_wait_for(stop, time); },
    [](auto& b, auto& stop, auto time) { return b.arrive_and_wait_until(stop, steady_clock::now() + time); },
};

TEST(Barrier, EveryFormWaitsForTheLast) {
  Barrier barrier(7);
  const std::stop_source stop;
  for (std::uint32_t phase = 0; phase < 2; ++phase) {
    std::deque<Sleeper> parties;
    for (const auto* forms : {&kTimed, &kStoppable}) {
      for (const Wait& wait : *forms)
        parties.emplace_back([&] { EXPECT_TRUE(wait(barrier, stop.get_token(), kAges)); });
    }
    EXPECT_TRUE(sleeps_through(parties[0], [&] { EXPECT_FALSE(barrier.arrive().was_last()); }));
    EXPECT_EQ(waiters().at(0).kind, WaitKind::barrier);
    EXPECT_EQ(barrier.phase(), phase);
    EXPECT_TRUE(barrier.arrive_and_wait());
  }
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(Barrier, NobodyPassesEarlyThoughSignalsWakeThem) {
  constexpr int kParties = 5;
  constexpr int kPhases = 2000;
  Barrier barrier(kParties);
  std::array<std::array<int, kParties>, 2> written{};
  std::atomic<int> last_arrivals{0};
  Countdown finished(kParties);
  Countdown signalling(1);
  const SignalHandler handler(SIGUSR1, [] {});
  std::deque<Thread> parties;
  for (std::size_t me = 0; me < kParties; ++me) {
    parties.emplace_back([&, me] {
      for (int phase = 1; phase <= kPhases; ++phase) {
        written[phase % 2][me] = phase;
        const Barrier::Arrival arrival = barrier.arrive();
        last_arrivals.fetch_add(arrival.was_last() ? 1 : 0, std::memory_order_relaxed);
        EXPECT_TRUE(barrier.wait(arrival));
        EXPECT_EQ(std::ranges::count(written[phase % 2], phase), kParties);
      }
      finished.count_down();
      signalling.wait();
    });
  }
  for (std::size_t i = 0; !finished.wait_for(50us); ++i) parties[i % kParties].signal(SIGUSR1);
  signalling.count_down();
  EXPECT_EQ(last_arrivals.load(std::memory_order_relaxed), kPhases);
}

TEST(Barrier, ATimeoutOrAStopBreaksItForAll) {
  const auto expect_breaks = [](const std::function<void(Barrier&)>& give_up) {
    Barrier barrier(3);
    const Sleeper other([&] { EXPECT_FALSE(barrier.arrive_and_wait()); });
    EXPECT_FALSE(barrier.broken());
    give_up(barrier);
    EXPECT_TRUE(barrier.broken());
    EXPECT_FALSE(barrier.arrive_and_wait());
    EXPECT_FALSE(barrier.arrive(3).was_last());
  };
  expect_breaks([](Barrier& barrier) { barrier.close(); });
  for (const Wait& wait : kTimed) {
    for (const auto time : {0ms, 1ms})
      expect_breaks([&](Barrier& barrier) { EXPECT_FALSE(wait(barrier, {}, time)); });
  }
  for (const Wait& wait : kStoppable) {
    expect_breaks([&](Barrier& barrier) {
      std::stop_source stop;
      const Sleeper party([&] { EXPECT_FALSE(wait(barrier, stop.get_token(), kAges)); });
      stop.request_stop();
    });
  }
}

TEST(Barrier, APhaseThatEndedBeforeTheBreakCounts) {
  Barrier barrier(2);
  const Barrier::Arrival slow = barrier.arrive();
  EXPECT_TRUE(barrier.arrive_and_wait_for(0s));
  barrier.close();
  EXPECT_TRUE(barrier.wait(slow));
}

TEST(Barrier, APartyThatDropsIsNotWaitedForAgain) {
  Barrier barrier(3);
  barrier.arrive_and_drop();
  {
    const Sleeper other([&] { EXPECT_TRUE(barrier.arrive_and_wait()); });
    barrier.arrive_and_drop();
  }
  EXPECT_EQ(barrier.parties(), 1);
  EXPECT_TRUE(barrier.arrive_and_wait());
  barrier.arrive_and_drop();
  EXPECT_EQ(barrier.phase(), 3U);
}

TEST(Barrier, StartsWithNoneWhenZeroedAndCountsThoseWhoJoin) {
  const auto barrier = map_zeroed<Barrier>();
  Barrier::Party first = barrier->join();
  EXPECT_TRUE(barrier->arrive_and_wait());
  Barrier::Party second = barrier->join();
  {
    const Sleeper other([&] { EXPECT_TRUE(barrier->arrive_and_wait()); });
    Barrier::Party third = barrier->join();
    second = std::move(third);
    EXPECT_EQ(barrier->parties(), 2);
    EXPECT_TRUE(other.falls_asleep());
    second.leave();
  }
  first.leave();
  EXPECT_EQ(barrier->parties(), 0);
  EXPECT_EQ(barrier->phase(), 2U);
}

TEST(Barrier, AnArrivalIsASourceAndLeavingItBreaksNothing) {
  Barrier barrier(2);
  Latch other;
  for (const bool ends : {true, false}) {
    const Barrier::Arrival arrival = barrier.arrive();
    EXPECT_FALSE(wait_any_for(1ms, arrival));
    EXPECT_FALSE(barrier.broken());
    WaitSet set;
    set.add(arrival, 1);
    set.add(other, 2);
    const Sleeper waiter([&] { EXPECT_EQ(tags_of(set.wait()), Tags{1}); });
    ends ? void(barrier.arrive()) : barrier.close();
    EXPECT_EQ(arrival.passed(), ends);
  }
}

TEST(Barrier, GoesOnWhenItsPhaseWraps) {
  Barrier barrier(1);
  constexpr std::uint32_t kPhases = 1 << 22;
  for (std::uint32_t phase = 0; phase <= kPhases; ++phase) {
    if (!barrier.arrive_and_wait()) FAIL() << phase;
  }
  EXPECT_EQ(barrier.phase(), 1U);
}

TEST(Barrier, RefusesBadCounts) {
  EXPECT_TRUE(is_misuse("from 0 to", [] { const Barrier barrier(-1); }));
  EXPECT_TRUE(is_misuse("from 0 to", [] { const Barrier barrier(Barrier::max() + 1); }));
  Barrier none;
  EXPECT_TRUE(is_misuse("yet to arrive", [&] { std::ignore = none.arrive_and_wait(); }));
  EXPECT_TRUE(is_misuse("yet to arrive", [&] { none.arrive_and_drop(); }));
  Barrier full(Barrier::max());
  EXPECT_TRUE(is_refused("parties already", EAGAIN, [&] { std::ignore = full.join(); }));
  const Barrier::Arrival arrival = full.arrive();
  for (const std::ptrdiff_t bad : {std::ptrdiff_t{0}, std::ptrdiff_t{-1}, Barrier::max(), PTRDIFF_MAX})
    EXPECT_TRUE(is_misuse("yet to arrive", [&] { std::ignore = full.arrive(bad); }));
  EXPECT_TRUE(is_misuse("another Barrier's", [&] { std::ignore = none.wait(arrival); }));
  EXPECT_TRUE(full.arrive(Barrier::max() - 1).was_last());
  EXPECT_DEATH((std::ignore = none.join(), none.arrive_and_drop()), "arrive_and_drop");
}

}  // namespace
}  // namespace latchkey::test::barriers
