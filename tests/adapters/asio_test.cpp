// <latchkey/asio.hpp>. It is built once for Boost.Asio, and once with ASIO_STANDALONE.
#include <utility>  // Boost 1.74 forgets it.
// This line keeps the order.
#include <latchkey/asio.hpp>
#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>
#include <sys/resource.h>

#ifdef ASIO_STANDALONE
#include <asio.hpp>
namespace net = asio;
#else
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_future.hpp>
#if BOOST_ASIO_VERSION >= 101900
#include <boost/asio/bind_cancellation_slot.hpp>
#endif
namespace net = boost::asio;
#endif

#include "support/child.hpp"
#include "support/threads.hpp"

namespace latchkey::test::in_asio {

using namespace std::chrono_literals;

auto store_in(auto& result) {
  return [&result](const std::exception_ptr& error, auto value) {
    EXPECT_FALSE(error);
    result = std::move(value);
  };
}

void run_on_threads(net::io_context& io, std::size_t count) {
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) thread = std::jthread([&io] { io.run(); });
}

TEST(Asio, AHandlerRunsInTheLoopAndNeverInsideACall) {
  Watermark mark(1);
  net::io_context io;
  std::array<std::optional<bool>, 3> got;
  for (std::size_t i = 0; i < got.size(); ++i) async_wait(io, mark.at_least(i + 1), store_in(got[i]));
  EXPECT_EQ(got[0], std::nullopt);
  io.poll();
  EXPECT_EQ(got[0], true);
  Sleeper loop([&] { io.run(); });
  mark.advance(2);
  mark.close();
  loop.join();
  EXPECT_EQ(got[1], true);
  EXPECT_EQ(got[2], false);
}

TEST(Asio, TimesOutAndStops) {
  Latch latch;
  net::io_context io;
  std::stop_source stop;
  std::optional<bool> stopped;
  std::optional<std::size_t> any = 9;
  const auto start = std::chrono::steady_clock::now();
  async_wait(io.get_executor(), stop.get_token(), latch, store_in(stopped));
  async_wait_any_for(io, 2ms, latch, store_in(any));
  async_wait_for(5ms, latch, net::bind_executor(io, [&](const std::exception_ptr&, bool reached) {
                   EXPECT_FALSE(reached);
                   EXPECT_GE(std::chrono::steady_clock::now() - start, 5ms);
                   stop.request_stop();
                 }));
  io.run();
  EXPECT_EQ(stopped, false);
  EXPECT_EQ(any, std::nullopt);
}

TEST(Asio, AFutureGetsTheResultOrThePredicatesException) {
  Channel<std::unique_ptr<int>, 1> items;
  ConditionVariable cv;
  std::atomic<bool> fails = false;
  net::io_context io;
  auto item = async_receive(io, items, net::use_future);
  auto sent = async_send(io, items, std::make_unique<int>(7), net::use_future);
  auto failed =
      async_wait(io, cv.when([&] { return fails ? throw std::range_error("") : false; }), net::use_future);
  fails = true;
  cv.notify_one();
  io.run();
  EXPECT_TRUE(sent.get());
  EXPECT_EQ(**item.get(), 7);
  EXPECT_THROW(failed.get(), std::range_error);
}

TEST(Asio, DestroyingTheLoopDestroysItsHandlersAndLeavesTheQueues) {
  Watermark mark;
  const auto held = std::make_shared<int>();
  {
    net::io_context io;
    for (const std::uint64_t target : {0U, 1U, 2U}) {
      async_wait(io, mark.at_least(target), [held](const std::exception_ptr&, bool) { ADD_FAILURE(); });
    }
    EXPECT_EQ(waiters().size(), 2U);
  }
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_TRUE(waiters().empty());
}

TEST(Asio, ALackOfDescriptorsFailsOnlyTheWaitThatNeedsOne) {
  if (sanitized()) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  EXPECT_TRUE(in_child([] {
    Latch latch;
    Watermark mark;
    net::io_context io;
    std::array<std::optional<bool>, 2> got;
    async_wait(io, latch, store_in(got[0]));
    const rlimit none{};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    async_wait_for(io, 1ms, mark.at_least(1), store_in(got[1]));
    bool refused = false;
    async_wait_until(io, std::chrono::system_clock::now() + 1h, mark.at_least(1),
                     [&](const std::exception_ptr& error, bool) { refused = error != nullptr; });
    latch.set();
    io.run();
    EXPECT_EQ(got[0], true);
    EXPECT_EQ(got[1], false);
    EXPECT_TRUE(refused);
  }));
}

TEST(Asio, WaitsForPermitsAndPhases) {
  Semaphore permits;
  Barrier barrier{2};
  net::io_context io;
  Permit permit;
  std::array<bool, 2> passed{};
  async_hold(io, permits, 2, store_in(permit));
  for (bool& each : passed) async_arrive_and_wait(io, barrier, store_in(each));
  permits.release(3);
  io.run();
  EXPECT_EQ(permit.count(), 2);
  EXPECT_TRUE(passed[0] && passed[1]);
}

TEST(Asio, TakesARegionsLockOverFromADeadHolder) {
  const auto region = Region<Mutex>::anonymous();
  EXPECT_TRUE(in_child([&] { region->lock(); }));
  net::io_context io;
  auto plain = async_lock(io, *region, net::use_future);
  bool owner_died = false;
  async_lock(io, region, *region, [&](const std::exception_ptr&, std::optional<RegionGuard> guard) {
    owner_died = guard->owner_died();
  });
  io.run();
  EXPECT_THROW(std::ignore = plain.get(), std::system_error);
  EXPECT_TRUE(owner_died);
}

TEST(Asio, HearsAnotherProcessAndItsDeath) {
  struct Shared {
    Watermark mark;
    std::atomic<PeerId> child;
  };
  const auto region = Region<Shared>::anonymous();
  Child child([&] {
    region->child = region.self().id();
    region->mark.advance(1);
    poll_until([&] { return region.waiters().size() == 2; });
    region->mark.advance(2);
    Latch().wait();
  });
  ASSERT_TRUE(region->mark.wait(1));
  net::io_context io;
  std::optional<bool> exited;
  async_wait(io, region.peer(region->child).exited(), store_in(exited));
  async_wait(io, region->mark.at_least(2), [&](const std::exception_ptr&, bool) {
    EXPECT_EQ(exited, std::nullopt);
    child.kill();
  });
  io.run();
  EXPECT_EQ(exited, true);
}

#if defined(ASIO_HAS_CO_AWAIT) || defined(BOOST_ASIO_HAS_CO_AWAIT)

TEST(Asio, CoroutinesOnSeveralThreadsEachGetTheirOwnPosition) {
  constexpr std::uint64_t kCoroutines = 200;
  constexpr std::uint64_t kRounds = 20;
  Watermark mark;
  Latch never;
  Channel<std::uint64_t, 4> answers;
  net::io_context io;
  const auto follow = [&](std::uint64_t first) -> net::awaitable<void> {
    for (std::uint64_t target = first; target <= kCoroutines * kRounds; target += kCoroutines) {
      const std::size_t which = co_await async_wait_any(never, mark.at_least(target), net::use_awaitable);
      EXPECT_EQ(which, 1U);
      co_await async_send(answers, target, net::use_awaitable);
    }
  };
  for (std::uint64_t first = 1; first <= kCoroutines; ++first) {
    first % 2 == 0 ? net::co_spawn(io, follow(first), net::detached)
                   : net::co_spawn(net::make_strand(io), follow(first), net::detached);
  }
  const Thread leader([&] {
    for (std::uint64_t position = 1; position <= kCoroutines * kRounds; ++position) {
      mark.advance(position);
      EXPECT_EQ(answers.receive(), position);
    }
  });
  run_on_threads(io, 3);
}

TEST(Asio, AGuardMovesBetweenThreadsWithItsCoroutine) {
  SharedMutex mutex;
  net::io_context io;
  int count = 0;
  const auto work = [&]() -> net::awaitable<void> {
    for (int i = 0; i < 50; ++i) {
      auto writing = co_await async_lock(mutex, net::use_awaitable);
      const int seen = count;
      co_await net::post(io, net::use_awaitable);
      count = seen + 1;
      writing.unlock();
      const auto reading = co_await async_try_lock_shared_for(1h, mutex, net::use_awaitable);
      co_await net::post(io, net::use_awaitable);
      EXPECT_GT(count, seen);
    }
  };
  for (int i = 0; i < 20; ++i) net::co_spawn(io, work(), net::detached);
  run_on_threads(io, 3);
  EXPECT_EQ(count, 1000);
}

template <class Lock>
void take_turns_under() {
  constexpr int kPlayers = 4;
  constexpr int kTurns = 200;
  Lock lock;
  ConditionVariable cv;
  int turn = 0;
  net::io_context io;
  const auto play = [&](int first) -> net::awaitable<void> {
    auto held = co_await async_lock(lock, net::use_awaitable);
    for (int own = first; own < kTurns; own += kPlayers) {
      co_await async_wait(cv, held, [&] { return turn == own; }, net::use_awaitable);
      ++turn;
      cv.notify_all();
    }
    const bool came = co_await async_wait_for(1ms, cv, held, [] { return false; }, net::use_awaitable);
    EXPECT_TRUE(!came && held);
  };
  for (int first = 0; first < kPlayers; ++first) net::co_spawn(io, play(first), net::detached);
  run_on_threads(io, 3);
  EXPECT_EQ(turn, kTurns);
}

TEST(Asio, CoroutinesTakeTurnsThroughAConditionVariableAndItsLock) {
  take_turns_under<Mutex>();
  take_turns_under<SpinLock>();
}

#endif

#if ASIO_VERSION >= 101900 || BOOST_ASIO_VERSION >= 101900

#ifdef ASIO_STANDALONE
using SystemError = asio::system_error;
#else
using SystemError = boost::system::system_error;
#endif

bool is_aborted(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const SystemError& thrown) {
    return thrown.code() == net::error::operation_aborted;
  }
  return false;
}

TEST(Asio, ACancelledWaitWithALockTakesItBackAndPassesOnItsNotifyOne) {
  for (const bool waits_for_lock : {false, true}) {
    Mutex mutex;
    ConditionVariable cv;
    bool ready = false;
    std::array<HeldLock<Mutex>, 2> held;
    net::io_context io;
    net::cancellation_signal signal;
    std::array<std::optional<bool>, 2> aborted;
    const auto begin = [&](std::size_t index, net::cancellation_slot slot) {
      const auto handler = [&, index](const std::exception_ptr& error, bool) {
        EXPECT_TRUE(held[index]);
        held[index].unlock();
        aborted[index] = is_aborted(error);
      };
      async_lock(io, mutex, store_in(held[index]));
      io.poll(), io.restart();
      async_wait(io, cv, held[index], [&] { return ready; }, net::bind_cancellation_slot(slot, handler));
    };
    begin(0, signal.slot());
    begin(1, {});
    mutex.lock();
    ready = true;
    cv.notify_one();
    if (waits_for_lock) io.poll();
    signal.emit(net::cancellation_type::total);
    io.poll();
    EXPECT_EQ(aborted[0], std::nullopt);
    mutex.unlock();
    io.run();
    EXPECT_EQ(aborted[0], true);
    EXPECT_EQ(aborted[1], false);
  }
}

TEST(Asio, ACancellationEndsAWaitWithALockThatNothingElseWould) {
  Mutex mutex;
  ConditionVariable cv;
  HeldLock<Mutex> held;
  net::io_context io;
  net::cancellation_signal signal;
  bool aborted = false;
  const auto handler = [&](const std::exception_ptr& error, bool) { aborted = is_aborted(error); };
  async_lock(io, mutex, store_in(held));
  io.run(), io.restart();
  async_wait(io, cv, held, [] { return false; }, net::bind_cancellation_slot(signal.slot(), handler));
  io.poll();
  signal.emit(net::cancellation_type::terminal);
  io.run();
  EXPECT_TRUE(aborted && held);
}

TEST(Asio, ACancelledReceiveLeavesItsItemToTheNext) {
  Channel<int, 4> items;
  net::io_context io;
  net::cancellation_signal signal;
  bool aborted = false;
  std::optional<int> second;
  async_receive(io, items,
                net::bind_cancellation_slot(signal.slot(), [&](const std::exception_ptr& error, auto item) {
                  EXPECT_FALSE(item);
                  aborted = is_aborted(error);
                }));
  async_receive(io, items, store_in(second));
  items.send(7);
  signal.emit(net::cancellation_type::total);
  signal.emit(net::cancellation_type::terminal);
  io.run();
  EXPECT_TRUE(aborted);
  EXPECT_EQ(second, 7);
  EXPECT_FALSE(signal.slot().has_handler());
}

TEST(Asio, CancellationsThatRaceWithItemsLoseNone) {
  constexpr int kItems = 3000;
  Channel<int, 2> items;
  net::io_context io;
  const auto strand = net::make_strand(io);
  net::cancellation_signal signal;
  int expected = 0;
  std::function<void()> receive = [&] {
    const auto handler = [&](const std::exception_ptr& error, std::optional<int> item) {
      if (item) {
        EXPECT_EQ(*item, expected++);
      }
      if (item || error) receive();
    };
    async_receive(strand, items, net::bind_cancellation_slot(signal.slot(), handler));
    net::post(strand, [&] { signal.emit(net::cancellation_type::total); });
  };
  net::post(strand, receive);
  const Thread sender([&] {
    for (int item = 0; item < kItems; ++item) items.send(item);
    items.close();
  });
  run_on_threads(io, 2);
  EXPECT_EQ(expected, kItems);
}

#endif

}  // namespace latchkey::test::in_asio
