// Semaphore, Countdown and Barrier in turmoil. A round ends only if every wake in it arrives.
#include <latchkey/barrier.hpp>
#include <latchkey/countdown.hpp>
#include <latchkey/region.hpp>
#include <latchkey/semaphore.hpp>
#include <latchkey/wait_any.hpp>

#include <gtest/gtest.h>

#include "turmoil.hpp"

namespace latchkey::test::counting {
namespace {

constexpr unsigned kPermits = 3;

struct Counters {
  Semaphore permits{kPermits};
  Barrier rounds;
};

class CountingStress : public testing::TestWithParam<Setting> {
 protected:
  // In each round this thread runs lead(), and every other runs part(). Two phases of the Barrier enclose
  // that.
  static void in_rounds(const std::function<void(Counters&, unsigned)>& part,
                        const std::function<void(Counters&)>& lead) {
    const auto play = [&](Counters& counters) {
      Barrier& rounds = *std::construct_at(&counters.rounds, GetParam().threads);
      const Barrier::Party leader = rounds.join();
      const auto follow = [&](unsigned thread) {
        while (rounds.arrive_and_wait() && (dawdle(), part(counters, thread), rounds.arrive_and_wait()))
          dawdle();
      };
      with_threads(GetParam().threads, follow, [&] {
        do {
          EXPECT_TRUE(rounds.arrive_and_wait());
          dawdle();
          lead(counters);
          EXPECT_TRUE(rounds.arrive_and_wait());
          EXPECT_EQ(counters.permits.value(), kPermits);
        } while (another_round());
        rounds.close();
      });
    };
    run_in_turmoil(GetParam(), [&] {
      if (!GetParam().in_region) return play(*std::make_unique<Counters>());
      const auto region = Region<Counters>::anonymous();
      // A second look would make good a lost wake.
      detail::Runtime<Platform>::table_of(&*region).look_interval = detail::kForever;
      play(*region);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, CountingStress,
                         testing::Values(Setting{"one_core", 1, 3}, Setting{"few_threads", 2, 3},
                                         Setting{"many_threads", 2, 32}, Setting{"in_region", 2, 8, true}),
                         testing::PrintToStringParamName());

// Whoever has all the permits writes, and the others read.
TEST_P(CountingStress, PermitsExcludeWhoeverTimesOut) {
  std::array<std::uint64_t, 2> equal{};
  const auto take_turn = [&](Counters& counters, unsigned /*thread*/ = 0) {
    const unsigned count = 1 + random_below(kPermits);
    if (random_below(4) == 0) wait_any(counters.permits.available(count));
    std::optional<Permit> permit = counters.permits.try_hold_for(random_timeout(), count);
    if (!permit) counters.permits.acquire(count);
    EXPECT_EQ(equal[0], equal[1]);
    count == kPermits ? (++equal[0], dawdle(), void(++equal[1])) : dawdle();
    if (!permit) counters.permits.release(count);
  };
  in_rounds(take_turn, take_turn);
}

// The waiter frees both while their wakers may still be running.
TEST_P(CountingStress, AWaiterFreesWhatWokeIt) {
  struct Request {
    Countdown left{GetParam().threads};
    Semaphore posts;
    std::array<unsigned, 32> before_count{};
    std::array<unsigned, 32> before_post{};
  };
  auto request = std::make_unique<Request>();
  const auto part = [&](Counters&, unsigned thread) {
    Request& mine = *request;
    mine.before_count[thread] = 1, mine.left.count_down();
    mine.before_post[thread] = 1, mine.posts.release();
  };
  in_rounds(part, [&](Counters&) {
    if (!request->left.wait_for(random_timeout())) request->left.wait();
    EXPECT_EQ(std::ranges::count(request->before_count, 1U), GetParam().threads);
    request->posts.acquire(GetParam().threads);
    EXPECT_EQ(std::ranges::count(request->before_post, 1U), GetParam().threads);
    request = std::make_unique<Request>();
  });
}

}  // namespace
}  // namespace latchkey::test::counting
