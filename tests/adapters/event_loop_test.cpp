// A WaitSet inside real libuv and Boost.Asio loops, through the drivers in examples/.
#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <boost/asio/steady_timer.hpp>
#include <random>

#include "asio_driver.hpp"
#include "libuv_driver.hpp"
#include "support/child.hpp"
#include "support/seccomp.hpp"
#include "support/threads.hpp"

namespace latchkey::test {
namespace {

using namespace std::chrono_literals;
using Handler = std::function<bool(const Event&)>;
using Action = std::function<void()>;

// Each runs its loop until `handle` returns false. A timer of the loop's own runs `later` once.

void run_libuv(WaitSet& set, const Handler& handle, Action later) {
  uv_loop_t loop;
  ASSERT_EQ(uv_loop_init(&loop), 0);
  LibuvDriver driver(loop, set, handle);
  uv_timer_t timer;
  uv_timer_init(&loop, &timer);
  timer.data = &later;
  const auto fire = [](uv_timer_t* fired) {
    (*static_cast<Action*>(fired->data))();
    uv_close(reinterpret_cast<uv_handle_t*>(fired), nullptr);
  };
  uv_timer_start(&timer, fire, 2, 0);
  uv_run(&loop, UV_RUN_DEFAULT);
  EXPECT_EQ(uv_loop_close(&loop), 0);
}

void run_asio(WaitSet& set, const Handler& handle, Action later) {
  boost::asio::io_context loop;
  AsioDriver driver(loop, set, handle);
  boost::asio::steady_timer timer(loop, 2ms);
  timer.async_wait([task = std::move(later)](boost::system::error_code) { task(); });
  loop.run();
}

enum class Loop : std::uint8_t { libuv, asio };

class EventLoop : public testing::TestWithParam<Loop> {
 protected:
  void run(const Handler& handle, Action later = [] {}) {
    (GetParam() == Loop::libuv ? run_libuv : run_asio)(set, handle, std::move(later));
  }

  // Answers each value of `ping` with the same value of `pong`.
  void answer(Watermark& ping, Watermark& pong, std::uint64_t rounds) {
    const Source source = set.add(ping.at_least(1), 0);
    run([&](const Event&) {
      const std::uint64_t round = ping.value();
      set.modify(source, ping.at_least(round + 1));
      pong.advance(round);
      return round < rounds;
    });
    set.remove(source);
  }

  WaitSet set;
};

INSTANTIATE_TEST_SUITE_P(In, EventLoop, testing::Values(Loop::libuv, Loop::asio),
                         [](const auto& loop) { return loop.param == Loop::libuv ? "Libuv" : "Asio"; });

TEST_P(EventLoop, EachKindOfSourceWakesTheLoop) {
  Latch latch;
  ConditionVariable cv;
  std::atomic<bool> flag{false};
  Watermark mark;
  std::stop_source stop;
  const detail::Descriptor counter(::eventfd(0, EFD_CLOEXEC));
  set.add(latch, 0);
  set.add(cv.when([&] { return flag.load(std::memory_order_acquire); }), 1);
  set.add(mark.at_least(7), 2);
  set.add(stop.get_token(), 3);
  set.add(counter.get(), Io::readable, 4);
  const std::array<Action, 5> causes{[&] { latch.set(); },
                                     [&] {
                                       flag.store(true, std::memory_order_release);
                                       cv.notify_one();
                                     },
                                     [&] { mark.advance(7); }, [&] { stop.request_stop(); },
                                     [&] { ::eventfd_write(counter.get(), 1); }};

  std::atomic<std::size_t> steps{0};  // The timer, then each event.
  const Thread causer([&, loop = ::gettid()] {
    for (std::size_t i = 0; i < causes.size(); ++i) {
      poll_until([&] { return steps.load(std::memory_order_acquire) > i; });
      await_asleep(loop);
      causes[i]();
    }
  });
  std::vector<std::uint64_t> tags;
  run(
      [&](const Event& event) {
        tags.push_back(event.tag);
        set.remove(event.source);
        return steps.fetch_add(1, std::memory_order_release) < causes.size();
      },
      [&] { steps.fetch_add(1, std::memory_order_release); });
  EXPECT_EQ(tags, (std::vector<std::uint64_t>{0, 1, 2, 3, 4}));
}

// arm() looks before it queues and after. The predicate plays a notifier who comes just behind each look.
TEST_P(EventLoop, NoWakeIsLostBehindALook) {
  for (const int late_look : {1, 2}) {
    ConditionVariable cv;
    int looks = 0;
    const auto ready = [&] {
      if (++looks == late_look) cv.notify_all();
      return looks > late_look;
    };
    const Source source = set.add(cv.when(ready), 0);
    run([](const Event&) { return false; });
    set.remove(source);
    EXPECT_GT(looks, late_look);
  }
}

TEST_P(EventLoop, NoWakeIsLostInAnExchangeWithAThread) {
  constexpr std::uint64_t kRounds = 3000;
  Watermark ping;
  Watermark pong;
  const Thread pinger([&] {
    std::minstd_rand random(seed());
    for (std::uint64_t round = 1; round <= kRounds; ++round) {
      for (auto spins = random() % 100; spins > 0; --spins) detail::relax();
      ping.advance(round);
      std::ignore = pong.wait(round);
    }
  });
  answer(ping, pong, kRounds);
  EXPECT_EQ(pong.value(), kRounds);
}

// A Region's sleepers look again every second, which would take this many rounds past the watchdog.
TEST_P(EventLoop, AnotherProcessWakesTheLoop) {
  constexpr std::uint64_t kRounds = 200;
  struct Shared {
    Watermark ping, pong;
  };
  const auto region = Region<Shared>::anonymous();
  Latch unset;  // Makes the set span two tables.
  const Source local = set.add(unset, 1);
  Child pinger([&, loop = ::getpid()] {
    for (std::uint64_t round = 1; round <= kRounds; ++round) {
      await_asleep(loop);
      region->ping.advance(round);
      std::ignore = region->pong.wait(round);
    }
  });
  answer(region->ping, region->pong, kRounds);
  set.remove(local);
  EXPECT_TRUE(pinger.succeeds());
}

TEST_P(EventLoop, ADeathWakesTheLoop) {
  const auto region = Region<int>::anonymous();
  Child victim([] { Latch().wait(); });
  const std::vector<Peer> peers = region.peers();
  const Peer other = peers.at(peers[0] == region.self() ? 1 : 0);
  set.add(other.exited(), 0);
  run(
      [&](const Event& event) {
        EXPECT_FALSE(other.alive());
        set.remove(event.source);
        return false;
      },
      [&] { ::kill(victim.pid(), SIGKILL); });
  EXPECT_EQ(victim.wait(), 128 + SIGKILL);
}

TEST_P(EventLoop, AnotherCallbackMayChangeTheArmedSet) {
  Watermark mark(5);
  const Source source = set.add(mark.at_least(6), 0);
  bool changed = false;
  run([&](const Event&) { return !changed; },
      [&] {
        set.modify(source, mark.at_least(5));
        changed = true;
      });
  set.remove(source);
  EXPECT_TRUE(changed);
}

TEST_P(EventLoop, ASourceThatStaysReadyDoesNotStarveTheLoop) {
  Latch latch;
  latch.set();
  const Source source = set.add(latch, 0);
  bool timer_ran = false;
  run([&](const Event&) { return !timer_ran; }, [&] { timer_ran = true; });
  set.remove(source);
  EXPECT_TRUE(timer_ran);
}

TEST(Arm, NotifiersMakeOneSystemCallWhileTheLoopIsBusy) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([] {
    WaitSet set;
    Watermark mark;
    set.add(mark.at_least(1000), 0);
    ASSERT_TRUE(set.arm());
    pollfd handle{set.native_handle(), POLLIN, 0};
    const auto advance_in_silence = [&](std::uint64_t end) {
      Thread([&] {
        forbid({SYS_write});
        while (mark.value() < end) mark.advance(mark.value() + 1);
      }).join();
    };
    advance_in_silence(999);
    mark.advance(1000);
    EXPECT_EQ(::poll(&handle, 1, 0), 1);
    advance_in_silence(10'000);
    EXPECT_EQ(set.poll().size(), 1U);
    EXPECT_EQ(::poll(&handle, 1, 0), 0);
  }));
}

}  // namespace
}  // namespace latchkey::test
