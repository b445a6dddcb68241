#include <latchkey/channel.hpp>

#include <cstring>
#include <numeric>
#include <ranges>

#include "common.hpp"

namespace latchkey::test::channels {
namespace {

using latchkey::Channel;
using Numbers = std::vector<int>;

static_assert(std::ranges::input_range<Channel<std::unique_ptr<int>, 1>>);
static_assert(std::copyable<Received<int>>);
static_assert(WaitSource<Channel<int, 1>::Readable> && WaitSource<Channel<int, 1>::Writable>);

template <class C>
Numbers drain(C& channel) {
  Numbers numbers;
  std::ignore = channel.try_receive_batch(std::back_inserter(numbers), SIZE_MAX);
  return numbers;
}

// It has no default constructor and no assignment, counts its instances, and cannot be copied if negative.
class Counted {
 public:
  static inline int alive = 0;

  explicit Counted(int number) noexcept : number_(number) { ++alive; }
  Counted(const Counted& other) : number_(other.number_) {
    if (number_ < 0) throw std::runtime_error("cannot be copied");
    ++alive;
  }
  Counted(Counted&& other) noexcept : Counted(std::exchange(other.number_, 0)) {}
  ~Counted() { --alive; }
  void operator&() const = delete;

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

// Becomes a number once its Latch is set. A send converts it while it holds a cell.
struct Late {
  operator int() const noexcept { return go.wait(), number; }
  Latch& go;
  int number;
};

template <std::size_t kCapacity>
void expect_holds_its_capacity() {
  const auto channel = std::make_unique<Channel<int, kCapacity>>();
  Numbers numbers(kCapacity);
  for (int lap = 0; lap < 3; ++lap) {
    std::iota(numbers.begin(), numbers.end(), lap);
    EXPECT_EQ(channel->try_send_batch(numbers.begin(), numbers.end()), numbers.end());
    EXPECT_EQ(channel->try_send(0), SendStatus::full);
    EXPECT_EQ(channel->size(), channel->capacity());
    EXPECT_EQ(drain(*channel), numbers);
    EXPECT_EQ(channel->size(), 0U);
    channel->send(7);  // So that the next lap starts elsewhere.
    EXPECT_EQ(channel->receive(), 7);
  }
}

TEST(Channel, HoldsExactlyItsCapacityInOrder) {
  expect_holds_its_capacity<1>();
  expect_holds_its_capacity<3>();
  expect_holds_its_capacity<65'536>();
}

// A held word has room for only 32 bits of its lap.
TEST(Channel, ItsRingOutlastsTheLapsThatAHeldWordCanCount) {
  using detail::Side;
  constexpr std::uint64_t kFirst = (std::uint64_t{1} << 32) - 2;
  constexpr detail::MemberId kHolder = (1U << detail::kMemberIdBits) - 1;
  const auto ring = map_zeroed<detail::Ring<Platform, int, 1>>();
  // The two cursors and the cell each begin a cache line.
  const std::array<std::uint64_t, 17> words{kFirst, 0, 0, 0, 0, 0, 0, 0,         kFirst,
                                            0,      0, 0, 0, 0, 0, 0, 4 * kFirst};
  std::memcpy(static_cast<void*>(ring.get()), words.data(), sizeof words);
  for (std::uint64_t position = kFirst; position < kFirst + 5; ++position) {
    for (const Side side : {Side::send, Side::receive}) {
      const auto front = ring->front(side);
      ASSERT_TRUE(front.position == position && front.is_ready() && ring->claim(side, front, kHolder));
      const auto held = ring->front(Side::send);
      ASSERT_TRUE(held.position == position + 1 && held.is_held() && held.holder() == kHolder);
      if (side == Side::receive && position % 2 == 1) {
        EXPECT_EQ(ring->skip_dead(Side::send, held), position);
      } else {
        ring->release(side, position);
      }
    }
  }
}

TEST(Channel, NeedsNoConstructorToRunAndAllocatesNothing) {
  static constinit Channel<std::string, 1> global;
  EXPECT_TRUE(global.send("text"));
  EXPECT_EQ(global.receive(), "text");

  const auto zeroed = map_zeroed<Channel<int, 3>>();
  const std::size_t before = allocations();
  zeroed->send(1);
  const bool works = zeroed->receive() == 1 && !zeroed->receive_for(100us);
  EXPECT_EQ(allocations(), before);
  EXPECT_TRUE(works);
}

TEST(Channel, ASendThatFailsLeavesTheCallerItsValue) {
  Channel<std::unique_ptr<int>, 1> channel;
  ASSERT_TRUE(channel.send(std::make_unique<int>(1)));
  auto kept = std::make_unique<int>(2);
  // NOLINTBEGIN(bugprone-use-after-move)
  EXPECT_EQ(channel.try_send(std::move(kept)), SendStatus::full);
  EXPECT_FALSE(channel.send_for(100us, std::move(kept)));
  Sleeper blocked([&] { EXPECT_FALSE(channel.send(std::move(kept))); });
  channel.close();
  blocked.join();
  EXPECT_EQ(channel.try_send(std::move(kept)), SendStatus::closed);
  EXPECT_NE(kept, nullptr);
  // NOLINTEND(bugprone-use-after-move)
  EXPECT_EQ(**channel.receive(), 1);
}

TEST(Channel, ASendThatFailsLeavesAValueThatHadToBeConverted) {
  Channel<std::function<std::size_t()>, 1> tasks;
  tasks.close();
  auto task = [text = std::string(100, 'x')] { return text.size(); };
  EXPECT_EQ(tasks.try_send(std::move(task)), SendStatus::closed);
  EXPECT_EQ(task(), 100U);  // NOLINT(bugprone-use-after-move)
}

TEST(Channel, AViewThatEndsEarlyTakesNoMoreThanItShows) {
  Channel<int, 4> numbers;
  for (const int number : {1, 2, 3}) numbers.send(number);
  int sum = 0;
  for (const int number : numbers | std::views::take(2)) sum += number;
  EXPECT_EQ(sum, 3);
  EXPECT_EQ(numbers.try_receive(), 3);
}

TEST(Channel, DestroysWhatIsLeftAndSurvivesACopyThatThrows) {
  {
    Channel<Counted, 3> channel;
    const Counted good(1);
    const Counted bad(-1);
    channel.send(good);
    EXPECT_THROW(channel.send(bad), std::runtime_error);
    EXPECT_THROW(std::ignore = channel.try_send(bad), std::runtime_error);
    EXPECT_EQ(channel.try_send(Counted(2)), SendStatus::sent);
    EXPECT_EQ(channel.try_send(Counted(3)), SendStatus::sent);
    EXPECT_EQ(channel.receive()->number(), 1);
    EXPECT_EQ((*channel.begin()).number(), 2);
    channel.send(good);
    EXPECT_EQ(Counted::alive, 4);
  }
  EXPECT_EQ(Counted::alive, 0);
}

TEST(Channel, KeepsAnItemsAlignmentAndTakesBraces) {
  struct alignas(256) Wide {
    Wide(int first, int second) : sum(first + second) {}
    Wide(Wide&& other) noexcept : sum(other.sum) {
      EXPECT_EQ(std::bit_cast<std::uintptr_t>(this) % alignof(Wide), 0U);
    }
    int sum;
  };
  Channel<Wide, 2> channel;
  channel.send({1, 2});
  EXPECT_EQ(channel.receive()->sum, 3);
}

TEST(Channel, IsClosedToReceiversOnlyOnceItIsDrained) {
  Channel<int, 2> channel;
  EXPECT_FALSE(channel.try_receive().closed());
  channel.send(1);
  channel.close();
  channel.close();
  EXPECT_FALSE(channel.send(2));
  EXPECT_TRUE(channel.closed() && !channel.drained());
  const Received<int> last = channel.try_receive();
  EXPECT_TRUE(last == 1 && !last.closed());
  EXPECT_TRUE(channel.try_receive().closed() && channel.drained());
  EXPECT_FALSE(channel.receive());
}

TEST(Channel, EachTimedFormWaitsItsTimeAndThenChangesNothing) {
  Channel<int, 1> empty;
  Channel<int, 1> full;
  full.send(1);
  const std::stop_source never_stops;
  const std::stop_token stop = never_stops.get_token();
  const std::initializer_list<std::function<bool()>> waits{
      [&] { return full.send_for(2ms, 2); },
      [&] { return full.send_until(steady_clock::now() + 2ms, 2); },
      [&] { return full.send_for(stop, 2ms, 2); },
      [&] { return full.send_until(stop, system_clock::now() + 2ms, 2); },
      [&] { return empty.receive_for(2ms).has_value(); },
      [&] { return empty.receive_until(system_clock::now() + 2ms).has_value(); },
      [&] { return empty.receive_for(stop, 2ms).has_value(); },
      [&] { return empty.receive_until(stop, steady_clock::now() + 2ms).has_value(); }};
  for (const auto& wait : waits) {
    const auto began = steady_clock::now();
    EXPECT_FALSE(wait());
    EXPECT_GE(steady_clock::now() - began, 2ms);
  }
  EXPECT_EQ(full.receive_for(-1s), 1);
  EXPECT_TRUE(empty.send_for(0s, 1));
}

TEST(Channel, AStopEndsEachWaitButNoCallThatNeedNotWait) {
  Channel<int, 1> empty;
  Channel<int, 1> full;
  full.send(1);
  std::stop_source source;
  const std::stop_token stop = source.get_token();
  {
    std::deque<Sleeper> sleepers;
    sleepers.emplace_back([&] { EXPECT_FALSE(full.send(stop, 2)); });
    sleepers.emplace_back([&] { EXPECT_FALSE(full.send_for(stop, kAges, 2)); });
    sleepers.emplace_back([&] { EXPECT_FALSE(full.send_until(stop, steady_clock::now() + kAges, 2)); });
    sleepers.emplace_back([&] { EXPECT_FALSE(empty.receive(stop)); });
    sleepers.emplace_back([&] { EXPECT_FALSE(empty.receive_for(stop, kAges)); });
    sleepers.emplace_back([&] { EXPECT_FALSE(empty.receive_until(stop, steady_clock::now() + kAges)); });
    source.request_stop();
  }
  EXPECT_EQ(full.receive(stop), 1);
  EXPECT_TRUE(empty.send(stop, 1));
}

TEST(Channel, BatchesAndTheRangeWaitOnlyAsLongAsTheyMust) {
  Channel<int, 3> channel;
  const Numbers numbers{1, 2, 3, 4, 5, 6, 7};
  Numbers got(2);
  EXPECT_EQ(channel.receive_batch(got.begin(), 0), 0U);
  Sleeper receiver([&] { EXPECT_EQ(channel.receive_batch(got.begin(), 2), 1U); });
  channel.send(9);
  receiver.join();

  EXPECT_EQ(channel.try_send_batch(numbers.begin(), numbers.end()), numbers.begin() + 3);
  EXPECT_EQ(channel.receive_batch(got.begin(), 2), 2U);
  const Sleeper sender([&] {
    EXPECT_EQ(channel.send_batch(numbers.begin() + 3, numbers.end()), numbers.end());
    channel.close();
    EXPECT_EQ(channel.send_batch(numbers.begin(), numbers.end()), numbers.begin());
  });
  for (const int number : channel) got.push_back(number);
  EXPECT_EQ(got, numbers);
  EXPECT_EQ(channel.receive_batch(got.begin(), 2), 0U);
}

TEST(Channel, AnItemOrACellWakesOneWaiterAndCloseWakesAll) {
  if (!sleepers_stay_asleep()) GTEST_SKIP() << "sleepers take second looks here";
  for (const bool sends : {false, true}) {
    Channel<int, 1> channel;
    if (sends) channel.send(0);
    const auto wait = [&] { return sends ? channel.send(1) : channel.receive().has_value(); };
    Sleeper first([&] { EXPECT_TRUE(wait()); });
    const Sleeper second([&] { EXPECT_FALSE(wait()); });
    const Sleeper third([&] { EXPECT_FALSE(wait()); });
    for (const WaiterInfo& waiter : waiters()) {
      EXPECT_EQ(waiter.kind, sends ? WaitKind::send : WaitKind::receive);
      EXPECT_EQ(waiter.object, reinterpret_cast<std::uintptr_t>(&channel));
    }
    EXPECT_EQ(waiters().size(), 3U);
    EXPECT_TRUE(sleeps_through(second, [&] {
      sends ? channel.receive().has_value() : channel.send(1);
      first.join();
    }));
    channel.close();
  }
}

// More items wait behind the first than one notify can count.
TEST(Channel, ASlowSenderWakesAReceiverForEachItemBehindItsOwn) {
  constexpr int kItems = 150;
  Channel<int, 256> channel;
  Latch go;
  std::atomic<int> sum{0};
  {
    const Sleeper slow([&] { channel.send(Late{go, 1}); });
    for (int n = 2; n <= kItems; ++n) channel.send(n);
    EXPECT_FALSE(channel.receive_for(100us));
    std::deque<Sleeper> receivers;
    for (int n = 1; n <= kItems; ++n) receivers.emplace_back([&] { sum += *channel.receive(); });
    go.set();
  }
  EXPECT_EQ(sum, kItems * (kItems + 1) / 2);
}

TEST(Channel, TheLastSendAndCloseComeAtEachStepOfAReceive) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Channel<int, 1> channel;
    std::optional<int> item;
    interruption.hold([&] { item = channel.receive(); }, [&] { channel.send(1), channel.close(); });
    EXPECT_EQ(item, 1);
  });
}

TEST(Channel, CloseComesAtEachStepOfASend) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Channel<int, 1> channel;
    bool sent = false;
    bool seemed_drained = false;
    interruption.run([&] { sent = channel.send(1); },
                     [&] { channel.close(), seemed_drained = channel.drained(); });
    EXPECT_FALSE(sent && seemed_drained);
    EXPECT_EQ(channel.receive().has_value(), sent);
  });
}

TEST(Channel, AnItemThatIsHandedToACancelledReceiveGoesToTheNext) {
  Channel<int, 1> channel;
  auto made = detail::ChannelAccess::receiving(channel);
  auto source = std::move(made);
  detail::WaitOp<Platform> op((detail::Waiter<Platform>(source.table())));
  op.start(source);
  const Sleeper next([&] { EXPECT_EQ(channel.receive(), 1); });
  channel.send(1);
  EXPECT_FALSE(op.pending());
  op.cancel();
}

TEST(Channel, TheSourceOfASendOrAReceiveDoesItsWorkOnce) {
  Channel<std::string, 2> channel;
  const std::string text = "text";
  auto sending = detail::ChannelAccess::sending(channel, text);
  auto receiving = detail::ChannelAccess::receiving(channel);
  EXPECT_FALSE(receiving.ready());
  EXPECT_TRUE(sending.ready() && sending.ready() && sending.result());
  EXPECT_EQ(channel.try_send("more"), SendStatus::sent);
  EXPECT_TRUE(receiving.ready() && receiving.ready());
  EXPECT_EQ(receiving.result(), text);
  EXPECT_EQ(channel.size(), 1U);
}

TEST(Channel, IsASourceBesideOthers) {
  Channel<int, 1> channel;
  Latch shutdown;
  WaitSet set;
  set.add(shutdown, 0);
  set.add(channel.readable(), 1);
  set.add(channel.writable(), 2);
  EXPECT_EQ(tags_of(set.wait()), Tags{2});
  channel.send(1);
  EXPECT_EQ(tags_of(set.wait()), Tags{1});
  EXPECT_EQ(tags_of(set.wait()), Tags{1});

  Sleeper for_room([&] { EXPECT_EQ(wait_any(shutdown, channel.writable()), 1U); });
  EXPECT_EQ(channel.receive(), 1);
  for_room.join();
  Sleeper for_items([&] { EXPECT_EQ(wait_any(shutdown, channel.readable()), 1U); });
  channel.close();
  for_items.join();
  EXPECT_EQ(tags_of(set.poll()), (Tags{1, 2}));
}

TEST(Channel, TheChildOfAForkSkipsACellThatAnotherThreadHeld) {
  Channel<int, 2> channel;
  Latch go;
  Sleeper slow([&] { channel.send(Late{go, 1}); });
  channel.send(2);
  EXPECT_TRUE(in_child([&] { EXPECT_EQ(drain(channel), Numbers{2}); }));
  go.set();
  slow.join();
  EXPECT_EQ(drain(channel), (Numbers{1, 2}));
}

TEST(Channel, MisuseEndsTheProgramWithAMessage) {
  const auto destroy_under_a_waiter = [] {
    const auto channel = map_zeroed<Channel<int, 1>>();
    const Sleeper sleeper([&] { std::ignore = channel->receive(); });
    std::destroy_at(channel.get());
  };
  EXPECT_DEATH(destroy_under_a_waiter(), "a Channel was destroyed while a thread waits on it");

  const auto share_outside_a_region = [] {
    const auto channel = map_zeroed<Channel<int, 1>>(MAP_SHARED);
    Latch go;
    const Child slow([&] { channel->send(Late{go, 1}); });
    await_asleep(slow.pid());
    std::ignore = channel->try_receive();
  };
  EXPECT_DEATH(share_outside_a_region(), "put it in a Region");
}

}  // namespace
}  // namespace latchkey::test::channels
