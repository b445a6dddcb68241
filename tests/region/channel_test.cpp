// A Channel between processes that are killed or stopped: at each instruction, and at random.
#include <latchkey/channel.hpp>

#include <deque>
#include <random>

#include "region/fixture.hpp"
#include "support/stepping.hpp"

namespace latchkey::test::channels {
namespace {

using latchkey::Channel;
using Numbers = std::vector<std::uint64_t>;

// A number, many times over, so that half of one shows.
template <std::size_t kCopies>
struct Repeated {
  Repeated(std::uint64_t number) noexcept { copies.fill(number); }

  [[nodiscard]] std::uint64_t number() const {
    if (std::ranges::count(copies, copies[0]) != kCopies) detail::die("an item is torn");
    return copies[0];
  }

  std::array<std::uint64_t, kCopies> copies{};
};

// It is empty, and exactly its capacity goes through it in order.
void expect_whole(auto& channel) {
  EXPECT_FALSE(channel.try_receive());
  for (std::uint64_t n = 1; n <= channel.capacity(); ++n) EXPECT_EQ(channel.try_send(n), SendStatus::sent);
  EXPECT_EQ(channel.try_send(0U), SendStatus::full);
  for (std::uint64_t n = 1; n <= channel.capacity(); ++n)
    EXPECT_EQ(channel.try_receive().value().number(), n);
}

// Receives up to and including `last`.
Numbers receive_through(auto& channel, std::uint64_t last) {
  Numbers numbers;
  while (numbers.emplace_back(channel.receive()->number()) != last) {
  }
  return numbers;
}

using Item = Repeated<6>;
using Pair = Channel<Item, 2>;
using ChannelInRegion = RegionTest;

TEST_F(ChannelInRegion, CarriesItemsToAnotherMappingAndShowsItsWaiters) {
  const auto region = Region<Pair>::create(path);
  Child receiver = sleeping_child([&] {
    const auto own = Region<Pair>::open(path);
    std::uint64_t count = 0;
    for (const Item& item : *own) EXPECT_EQ(item.number(), ++count);
    EXPECT_EQ(count, 10'000U);
  });
  poll_until([&] { return !region.waiters().empty(); });
  EXPECT_EQ(region.waiters().at(0).kind, WaitKind::receive);
  for (std::uint64_t n = 1; n <= 10'000; ++n) region->send(n);
  region->close();
  EXPECT_TRUE(receiver.succeeds());
}

TEST_F(ChannelInRegion, WakesAtOnceAndNotAtASecondLook) {
  const auto region = Region<Pair>::create(path);
  const auto expect_wake = [](const auto& source, const std::function<void()>& action) {
    WaitSet set;
    set.add(source, 0);
    ASSERT_TRUE(set.arm());
    EXPECT_TRUE(in_child(action));
    EXPECT_TRUE(is_readable(set));
  };
  expect_wake(region->readable(), [&] { region->send(1U), region->send(2U); });
  expect_wake(region->writable(), [&] { receive_through(*region, 2); });
  expect_wake(region->readable(), [&] { region->close(); });
}

TEST_F(ChannelInRegion, RefusesATypeThatTheCompilerCouldNotSee) {
  const SharedRegion region = create({.extra_bytes = 4096});
  auto* channel = new (region.extra().data()) Channel<std::string, 1>;
  EXPECT_THAT([&] { channel->send("text"); },
              testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("trivially copyable")));
}

// Each death gets a Channel of its own, so that those which need a second look all take it in one second.
class EachInstructionOfChannel : public RegionTest {
 protected:
  struct Stage {
    Pair channel;
    std::atomic<bool> finished{false};
  };

  void SetUp() override { SKIP_WITHOUT_STEPPING(); }

  // scenario(channel, run) calls run(call) once, which returns a child that raises `signal` inside the call.
  // It returns whether the call ended sooner. Unless the run is long, it takes one instruction in `stride`.
  void at_each_step(int signal, std::size_t stride, const auto& scenario) {
    if (long_run()) stride = 1;
    const auto stages = Region<std::array<Stage, 4096>>::create(path);
    std::size_t count = 0;
    for (bool finished = false; !finished; ++count) {
      feed_watchdog();
      if (count % 256 == 255) survivors.clear();
      Stage& stage = stages->at(count);
      const auto run = [&, step = 1 + seed() % stride + count * stride](const std::function<void()>& call) {
        return Child([&] {
          const auto whole_call = [&] { call(), stage.finished.store(true, std::memory_order_relaxed); };
          Interruption(step).run(whole_call, [&] {
            if (!stage.finished.load(std::memory_order_relaxed)) ::raise(signal);
          });
        });
      };
      finished = scenario(stage.channel, run);
    }
    survivors.clear();
    EXPECT_GT(count, 3U);
    for (std::size_t i = 0; i < count; ++i) expect_whole((*stages)[i].channel);
  }

  std::deque<Thread> survivors;
};

TEST_F(EachInstructionOfChannel, ASenderIsKilled) {
  int skipped = 0;
  at_each_step(SIGKILL, 2, [&](Pair& channel, const auto& run) {
    const Item first(1);
    const bool finished = run([&] { channel.send(first); }).wait() == 0;
    const bool claimed = channel.size() == 1;
    channel.send(2U);
    const Numbers got = receive_through(channel, 2);
    EXPECT_TRUE((got == Numbers{1, 2}) || (!finished && got == Numbers{2}));
    skipped += claimed && got.size() == 1 ? 1 : 0;
    return finished;
  });
  EXPECT_GT(skipped, 0);
}

TEST_F(EachInstructionOfChannel, AReceiverIsKilled) {
  at_each_step(SIGKILL, 2, [&](Pair& channel, const auto& run) {
    channel.send(1U), channel.send(2U);
    const bool finished = run([&] { std::ignore = channel.receive(); }).wait() == 0;
    const bool claimed = channel.size() == 1;
    EXPECT_EQ(channel.try_send(3U), claimed ? SendStatus::sent : SendStatus::full);
    EXPECT_EQ(receive_through(channel, claimed ? 3 : 2), (claimed ? Numbers{2, 3} : Numbers{1, 2}));
    return finished;
  });
}

TEST_F(EachInstructionOfChannel, ASenderIsKilledAsItWakesAReceiver) {
  at_each_step(SIGKILL, 13, [&](Pair& channel, const auto& run) {
    const Thread& receiver = survivors.emplace_back(
        [&channel] { EXPECT_THAT(receive_through(channel, 2), testing::AnyOf(Numbers{1, 2}, Numbers{2})); });
    EXPECT_TRUE(receiver.falls_asleep());
    const bool finished = run([&] { channel.send(1U); }).wait() == 0;
    channel.send(2U);
    return finished;
  });
}

TEST_F(EachInstructionOfChannel, AReceiverIsKilledAsItWakesASender) {
  at_each_step(SIGKILL, 13, [&](Pair& channel, const auto& run) {
    channel.send(1U), channel.send(2U);
    const Thread& sender = survivors.emplace_back([&channel] { channel.send(3U); });
    EXPECT_TRUE(sender.falls_asleep());
    const bool finished = run([&] { std::ignore = channel.receive(); }).wait() == 0;
    survivors.emplace_back([&channel] {
      EXPECT_THAT(receive_through(channel, 3), testing::AnyOf(Numbers{1, 2, 3}, Numbers{2, 3}));
    });
    return finished;
  });
}

TEST_F(EachInstructionOfChannel, AStoppedSenderKeepsItsCellAndDelaysNoTimeout) {
  int delayed = 0;
  at_each_step(SIGSTOP, 3, [&](Pair& channel, const auto& run) {
    const Item first(1);
    Child sender = run([&] { channel.send(first); });
    siginfo_t change{};
    ::waitid(P_PID, static_cast<id_t>(sender.pid()), &change, WSTOPPED | WEXITED | WNOWAIT);
    const bool finished = sender.has_ended();
    const bool claimed = channel.size() == 1;
    channel.send(2U);
    Numbers got;
    while (const auto item = channel.receive_for(200us)) got.push_back(item->number());
    delayed += got.empty() ? 1 : 0;
    sender.resume();
    EXPECT_TRUE(sender.succeeds());
    while (const auto item = channel.try_receive()) got.push_back(item->number());
    EXPECT_EQ(got, (claimed ? Numbers{1, 2} : Numbers{2, 1}));
    return finished;
  });
  EXPECT_GT(delayed, 0);
}

// Senders and receivers are killed at random, beside one of each that lives throughout.
class ChannelStorm : public RegionTest {
 protected:
  static constexpr std::size_t kSenders = 3;  // The first of each kind is never killed.
  static constexpr std::size_t kReceivers = 3;

  struct Place {
    std::atomic<std::uint64_t> issued{0};  // Grows before each send.
    std::atomic<std::uint64_t> done{0};    // Grows after each send or receive.
    std::atomic<bool> at_work{false};
  };

  struct Arena {
    Channel<Repeated<256>, 7> channel;
    std::array<Place, kSenders + kReceivers> places;
    std::array<std::atomic<std::uint64_t>, 1 << 16> latest{};  // The numbers that were received last.
    std::atomic<bool> calm{false};
  };

  // A number is its sender's count, and then its sender's place.
  void send(std::size_t me) {
    Place& place = arena->places[me];
    while (!arena->calm.load(std::memory_order_relaxed)) {
      const Repeated<256> item((place.issued.fetch_add(1, std::memory_order_relaxed) + 1) * kSenders + me);
      const bool sent =
          me == 0 || random() % 2 == 0 ? arena->channel.send(item) : arena->channel.send_for(timeout(), item);
      if (sent) place.done.fetch_add(1, std::memory_order_relaxed);
    }
  }

  void receive(std::size_t me) {
    std::array<std::uint64_t, kSenders> last{};
    for (;;) {
      const auto item = me == kSenders || random() % 2 == 0 ? arena->channel.receive()
                                                            : arena->channel.receive_for(timeout());
      if (!item) continue;
      const std::uint64_t number = item->number();
      if (number == 0) return;
      if (std::exchange(last[number % kSenders], number) >= number) detail::die("an item is out of order");
      if (arena->latest[number % arena->latest.size()].exchange(number, std::memory_order_relaxed) ==
          number) {
        detail::die("an item came twice");
      }
      arena->places[me].done.fetch_add(1, std::memory_order_relaxed);
    }
  }

  void start(std::size_t me) {
    members[me].emplace([this, me, own_seed = random()] {
      random.seed(own_seed);
      if (me % kSenders == 0) feed_watchdog(1h);
      arena->places[me].at_work.store(true, std::memory_order_relaxed);
      me < kSenders ? send(me) : receive(me);
    });
  }

  // One that was still starting does not count.
  void kill(std::span<const std::size_t> victims) {
    for (const std::size_t victim : victims) ::kill(members[victim]->pid(), SIGKILL);
    for (const std::size_t victim : victims) {
      EXPECT_EQ(members[victim]->wait(), 128 + SIGKILL);
      const bool was_at_work = arena->places[victim].at_work.exchange(false, std::memory_order_relaxed);
      (victim < kSenders ? senders_killed : receivers_killed) += was_at_work ? 1 : 0;
    }
  }

  [[nodiscard]] std::int64_t done_by(std::size_t first, std::size_t count) const {
    std::uint64_t sum = 0;
    for (const Place& place : std::span(arena->places).subspan(first, count)) {
      sum += place.done.load(std::memory_order_relaxed);
    }
    return static_cast<std::int64_t>(sum);
  }

  std::chrono::microseconds timeout() { return std::chrono::microseconds(random() % 200); }

  std::minstd_rand random{seed()};
  const Region<Arena> arena = Region<Arena>::create(path, {.waiters = 16, .members = 16});
  std::array<std::optional<Child>, kSenders + kReceivers> members;
  std::int64_t senders_killed = 0;
  std::int64_t receivers_killed = 0;
};

TEST_F(ChannelStorm, TearsNothingAndLosesNoCapacity) {
  constexpr std::array<std::size_t, 4> kVictims{1, 2, 4, 5};
  const std::int64_t kills = long_run() ? 100'000 : sanitized() ? 100 : 400;
  for (std::size_t me = 0; me < members.size(); ++me) start(me);
  auto moved_at = std::chrono::steady_clock::now();
  for (std::int64_t sent = 0; senders_killed + receivers_killed < kills && !HasFailure();) {
    const std::size_t spared = kVictims[random() % kVictims.size()];
    std::vector<std::size_t> victims;
    std::ranges::remove_copy(kVictims, std::back_inserter(victims), spared);
    std::this_thread::sleep_for(timeout());
    kill(victims);
    for (const std::size_t victim : victims) start(victim);
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(sent, done_by(0, 1)) != done_by(0, 1)) moved_at = now, feed_watchdog();
    EXPECT_LT(now - moved_at, 10s) << "the sender that lives is stuck";
  }
  kill(kVictims);
  arena->calm.store(true, std::memory_order_relaxed);
  EXPECT_TRUE(members[0]->succeeds());
  arena->channel.send(0U);
  EXPECT_TRUE(members[kSenders]->succeeds());

  // A sender may die before it counts its item, and a receiver with one in its hands.
  const std::int64_t missing = done_by(0, kSenders) - done_by(kSenders, kReceivers);
  EXPECT_LE(missing, receivers_killed);
  EXPECT_GE(missing, -senders_killed);
  RecordProperty("items", std::to_string(done_by(kSenders, kReceivers)));
  RecordProperty("missing", std::to_string(missing));
  expect_whole(arena->channel);
}

}  // namespace
}  // namespace latchkey::test::channels
