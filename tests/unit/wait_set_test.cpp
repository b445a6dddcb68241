#include <sys/eventfd.h>
#include <sys/resource.h>

#include <numeric>

#include "common.hpp"

namespace latchkey::test {
namespace {

static_assert(std::ranges::forward_range<Events> && !std::ranges::sized_range<Events>);

Io only_io(const Events& events) { return events.size() == 1 ? events.front().io : Io::none; }

// One source of each kind, tagged 0 to 4.
struct Assortment {
  static constexpr std::uint64_t kKinds = 5;

  void add_to(WaitSet& set) {
    sources = {set.add(latch, 0), set.add(cv.when(flag.predicate()), 1), set.add(mark.at_least(1), 2),
               set.add(stop.get_token(), 3), set.add(pipe.reader(), Io::readable, 4)};
  }

  void make_ready(std::uint64_t tag) {
    if (tag == 0) latch.set();
    if (tag == 1) flag.raise(), cv.notify_one();
    if (tag == 2) mark.advance(1);
    if (tag == 3) stop.request_stop();
    if (tag == 4) pipe.put();
  }

  Latch latch;
  Flag flag;
  ConditionVariable cv;
  Watermark mark;
  std::stop_source stop;
  Pipe pipe;
  std::array<Source, kKinds> sources;
};

class EachSource : public testing::TestWithParam<std::uint64_t> {
 protected:
  EachSource() { all.add_to(set); }
  [[nodiscard]] bool handle_is_readable(int milliseconds = 0) {
    pollfd handle{set.native_handle(), POLLIN, 0};
    return ::poll(&handle, 1, milliseconds) == 1;
  }

  const std::uint64_t tag = GetParam();
  Assortment all;
  WaitSet set;
};

constexpr std::array kKindNames{"latch", "predicate", "position", "stop", "descriptor"};
INSTANTIATE_TEST_SUITE_P(, EachSource, testing::Range(0UL, Assortment::kKinds),
                         [](const auto& kind) { return kKindNames.at(kind.param); });

TEST_P(EachSource, WakesTheSetAndIsReportedForAsLongAsItIsReady) {
  Sleeper waiter([&] { EXPECT_EQ(tags_of(set.wait()), Tags{tag}); });
  all.make_ready(tag);
  waiter.join();
  const Events events = set.wait();
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0].source, all.sources[tag]);
  EXPECT_EQ(events[0].io, tag == 4 ? Io::readable : Io::none);
}

TEST_P(EachSource, IsReportedIfItWasReadyBeforeItWasAdded) {
  all.make_ready(tag);
  WaitSet later;
  all.add_to(later);
  EXPECT_EQ(tags_of(later.wait()), Tags{tag});
}

TEST_P(EachSource, IsSilentWhilePausedAndOnceRemoved) {
  all.make_ready(tag);
  for (int twice = 0; twice < 2; ++twice) set.pause(all.sources[tag]);
  EXPECT_TRUE(set.wait_for(1ms).empty());
  for (int twice = 0; twice < 2; ++twice) set.resume(all.sources[tag]);
  EXPECT_EQ(tags_of(set.wait()), Tags{tag});
  set.remove(all.sources[tag]);
  EXPECT_TRUE(set.wait_until(steady_clock::now() + 1ms).empty());
}

TEST_P(EachSource, MakesTheHandleOfEveryArmedSetReadable) {
  WaitSet other;
  all.add_to(other);
  ASSERT_TRUE(other.arm());
  ASSERT_TRUE(set.arm());
  all.make_ready(tag);
  EXPECT_TRUE(handle_is_readable());
  EXPECT_EQ(tags_of(set.poll()), Tags{tag});
  std::swap(set, other);
  EXPECT_TRUE(handle_is_readable());
  EXPECT_EQ(tags_of(set.poll()), Tags{tag});
  EXPECT_TRUE(waiters().empty());
}

TEST_P(EachSource, DoesNotLetAnotherLoopSleepWhileItIsReady) {
  all.make_ready(tag);
  EXPECT_TRUE(!set.arm() || handle_is_readable());
  EXPECT_EQ(tags_of(set.poll()), Tags{tag});
}

TEST_P(EachSource, ResumedInAnArmedSetMakesItsHandleReadable) {
  set.pause(all.sources[tag]);
  all.make_ready(tag);
  ASSERT_TRUE(set.arm());
  set.resume(all.sources[tag]);
  EXPECT_TRUE(handle_is_readable(-1));
  EXPECT_EQ(tags_of(set.poll()), Tags{tag});
}

TEST_P(EachSource, LeavesTheHandleQuietOnceItIsDealtWith) {
  SKIP_WITHOUT_MEMBARRIER();
  ASSERT_TRUE(set.arm());
  all.make_ready(tag);
  EXPECT_EQ(tags_of(set.poll()), Tags{tag});
  set.remove(all.sources[tag]);
  ASSERT_TRUE(set.arm());
  EXPECT_FALSE(handle_is_readable(2));
  EXPECT_TRUE(set.poll().empty());
}

TEST(WaitSet, ReportsALatchThatStaysSetAndAReadableSocketTogether) {
  Latch latch;
  Pipe sockets(Pipe::Kind::sockets);
  WaitSet set;
  set.add(latch, 1);
  set.add(sockets.reader(), Io::readable, UINT64_MAX);
  latch.set();
  sockets.put();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(tags_of(set.wait()), (Tags{1, UINT64_MAX}));
  latch.reset();
  sockets.take();
  EXPECT_TRUE(set.poll().empty());
}

TEST(WaitSet, ModifiesADescriptorWhetherPausedOrNot) {
  Pipe sockets(Pipe::Kind::sockets);
  sockets.put();
  WaitSet set;
  const Source source = set.add(sockets.reader(), Io::none, 1);
  EXPECT_TRUE(set.poll().empty());
  set.modify(source, Io::readable | Io::writable);
  EXPECT_EQ(only_io(set.wait()), Io::readable | Io::writable);
  set.pause(source);
  set.modify(source, Io::writable);
  set.resume(source);
  EXPECT_EQ(only_io(set.wait()), Io::writable);
}

TEST(WaitSet, ModifiesAnObjectWhetherPausedOrNot) {
  Watermark mark(1);
  Latch latch;
  WaitSet set;
  const Source source = set.add(mark.at_least(1), 7);
  set.modify(source, mark.at_least(2));
  EXPECT_TRUE(set.poll().empty());
  set.pause(source);
  set.modify(source, latch);
  latch.set();
  EXPECT_TRUE(set.poll().empty());
  set.resume(source);
  EXPECT_EQ(tags_of(set.wait()), Tags{7});
}

TEST(WaitSet, LoopSkipsEventsWhoseSourcesAHandlerHasChanged) {
  Watermark mark(1);
  for (int change = 0; change < 3; ++change) {
    WaitSet set;
    std::vector<Source> sources(4);
    for (Source& source : sources) source = set.add(mark.at_least(1), 1);
    int handled = 0;
    for (const Event& event : set.wait()) {
      for (const Source source : sources) {
        if (change == 0) set.remove(source);
        if (change == 1) set.pause(source);
        if (change == 2) set.modify(source, mark.at_least(2));
      }
      for (int i = 0; i < 100; ++i) set.add(mark.at_least(1), 2);
      EXPECT_EQ(event.tag, 1U);
      ++handled;
    }
    EXPECT_EQ(handled, 1);
  }
}

TEST(WaitSet, ReportsAnEmptyPipeWhoseWriterCloses) {
  Pipe pipe;
  WaitSet set;
  set.add(pipe.reader(), Io::readable, 1);
  const Sleeper reader([&] { EXPECT_TRUE(has(only_io(set.wait()), Io::closed)); });
  pipe.close_writer();
}

TEST(WaitSet, ReportsAFullPipeWhoseReaderCloses) {
  Pipe pipe;
  pipe.fill();
  WaitSet set;
  set.add(pipe.writer(), Io::writable, 1);
  const Sleeper writer([&] { EXPECT_TRUE(has(only_io(set.wait()), Io::error)); });
  pipe.close_reader();
}

TEST(WaitSet, ReportsAShutDownSocketUnasked) {
  const Pipe sockets(Pipe::Kind::sockets);
  WaitSet set;
  set.add(sockets.reader(), Io::none, 1);
  ::shutdown(sockets.writer(), SHUT_WR);
  EXPECT_EQ(only_io(set.wait()), Io::closed);
}

TEST(WaitSet, AWriterSleepsThoughItsPeerHasStoppedSending) {
  Pipe sockets(Pipe::Kind::sockets);
  sockets.fill();
  ::shutdown(sockets.reader(), SHUT_WR);
  WaitSet set;
  const Source source = set.add(sockets.writer(), Io::writable, 1);
  EXPECT_TRUE(set.poll().empty());
  for (const Io io : {Io::none, Io::readable, Io::readable | Io::writable, Io::writable | Io::closed}) {
    set.modify(source, io);
    EXPECT_TRUE(has(only_io(set.poll()), Io::closed));
  }
  set.modify(source, Io::writable);
  sockets.close_reader();
  EXPECT_TRUE(has(only_io(set.poll()), Io::closed));
}

TEST(WaitSet, TakesAnEnumClassForATag) {
  enum class Kind : std::int8_t { shutdown = -1, socket };
  Latch latch;
  Pipe pipe;
  WaitSet set;
  set.add(latch, Kind::shutdown);
  set.add(pipe.reader(), Io::readable, Kind::socket);
  latch.set();
  EXPECT_EQ(set.wait().front().tag_as<Kind>(), Kind::shutdown);
  latch.reset();
  pipe.put();
  EXPECT_EQ(set.wait().front().tag_as<Kind>(), Kind::socket);
}

TEST(WaitSet, AWaitTouchesOnlyTheObjectsThatHaveChanged) {
  constexpr std::size_t kIdle = 5'000;  // A tree of four levels.
  const auto idle = map_zeroed<std::array<Watermark, kIdle>>();
  Watermark busy;
  WaitSet set;
  for (Watermark& mark : *idle) set.add(mark.at_least(1), 0);
  const Source source = set.add(busy.at_least(1), 1);
  ASSERT_TRUE(set.wait_for(1ms).empty());
  ASSERT_EQ(::mprotect(idle.get(), sizeof *idle, PROT_NONE), 0);
  for (std::uint64_t position = 1; position < 4; ++position) {
    ASSERT_TRUE(set.arm());
    busy.advance(position);
    EXPECT_EQ(tags_of(set.poll()), Tags{1});
    set.modify(source, busy.at_least(position + 1));
  }
  ::mprotect(idle.get(), sizeof *idle, PROT_READ | PROT_WRITE);
}

TEST(WaitSet, BetweenWaitsItIsNobodysWaiter) {
  WaitSet set;
  auto all = map_zeroed<Assortment>();
  std::construct_at(all.get())->add_to(set);
  ASSERT_TRUE(set.wait_for(1ms).empty());
  EXPECT_TRUE(waiters().empty());
  {
    const Sleeper other([&] { all->latch.wait(); });
    all->latch.set();
  }
  EXPECT_EQ(tags_of(set.wait()), Tags{0});
  all->latch.reset();
  ASSERT_TRUE(set.wait_for(1ms).empty());
  // The objects go before the set does.
  std::destroy_at(all.get());
  all.reset();
}

TEST(WaitSet, GivesBackTheSlotsOfSourcesThatHaveLeft) {
  std::array<Latch, 200> latches;
  std::vector<Source> sources;
  sources.reserve(latches.size());
  WaitSet set;
  for (Latch& latch : latches) sources.push_back(set.add(latch, sources.size()));
  for (; sources.size() > 1; sources.erase(sources.begin())) {
    ASSERT_TRUE(set.arm());
    ASSERT_LE(slots_in_use(), sources.size() + sources.size() / 8);
    set.remove(sources.front());
  }
  latches.back().set();
  EXPECT_EQ(tags_of(set.wait()), Tags{199});
}

TEST(WaitSet, SaysThatALatchHasBeenOverwritten) {
  for (const bool queued : {false, true}) {
    Latch latch;
    WaitSet set;
    set.add(latch, 0);
    ASSERT_TRUE(!queued || set.wait_for(1ms).empty());
    const void* free_list = &set;  // As an allocator leaves it.
    std::memcpy(static_cast<void*>(&latch), static_cast<const void*>(&free_list), sizeof latch);
    EXPECT_TRUE(is_misuse("a Latch has been destroyed", [&] { std::ignore = set.wait_for(1ms); }));
  }
}

TEST(WaitSet, SaysThatTwoThreadsUseIt) {
  Latch latch;
  WaitSet set;
  set.add(latch, 0);
  const Sleeper first([&] { set.wait(); });
  EXPECT_TRUE(is_misuse("two threads use one WaitSet", [&] { set.poll(); }));
  latch.set();
}

TEST(WaitSet, RefusesARegularFileAndStaysUnchanged) {
  const auto file = detail::Descriptor::open(AT_FDCWD, "/proc/self/exe", O_RDONLY);
  Pipe pipe;
  WaitSet set;
  set.add(pipe.reader(), Io::readable, 1);
  EXPECT_TRUE(is_refused("regular file", EPERM, [&] { set.add(file.get(), Io::readable, 2); }));
  EXPECT_TRUE(is_refused("in the set already", EEXIST, [&] { set.add(pipe.reader(), Io::readable, 3); }));
  EXPECT_TRUE(is_refused("descriptor -1", EBADF, [&] { set.add(-1, Io::readable, 4); }));
  pipe.put();
  EXPECT_EQ(tags_of(set.wait()), Tags{1});
}

TEST(WaitSet, RemovingAClosedDescriptorSparesTheOneThatTookItsNumber) {
  WaitSet set;
  std::ignore = set.native_handle();
  std::optional<Pipe> pipe(std::in_place);
  const int number = pipe->reader();
  const Source stale = set.add(number, Io::readable, 1);
  pipe.emplace();
  ASSERT_EQ(pipe->reader(), number);
  set.add(number, Io::readable, 2);
  set.remove(stale);
  pipe->put();
  EXPECT_EQ(tags_of(set.poll()), Tags{2});
}

TEST(WaitSet, ClosedDescriptorSparesTheSetsOwnThatTookItsNumber) {
  // A child starts with no eventfds in the pool, so its set has to open one.
  EXPECT_TRUE(in_child([] {
    Latch latch;
    WaitSet set;
    set.add(latch, 1);
    std::ignore = set.native_handle();
    Pipe pipe;
    const int number = pipe.reader();
    const Source stale = set.add(number, Io::readable, 2);
    pipe.close_reader();
    ASSERT_TRUE(set.arm());
    ASSERT_NE(::fcntl(number, F_GETFD), -1);
    EXPECT_TRUE(set.poll().empty());

    EXPECT_TRUE(is_refused("cannot change the watch", EBADF, [&] { set.modify(stale, Io::writable); }));
    set.remove(stale);
    ASSERT_TRUE(set.arm());
    latch.set();
    pollfd handle{set.native_handle(), POLLIN, 0};
    EXPECT_EQ(::poll(&handle, 1, 0), 1);
  }));
}

TEST(WaitSet, DetectsADescriptorThatWasClosedFirstAndLivesOnInACopy) {
  Pipe pipe;
  const Pipe idle;
  WaitSet set;
  set.add(idle.reader(), Io::readable, 1);
  const int copy = ::dup(pipe.reader());
  const Source source = set.add(copy, Io::readable, 2);
  ::close(copy);
  set.remove(source);
  pipe.put();
  EXPECT_TRUE(is_misuse("closed before it was removed", [&] { set.wait(); }));
}

TEST(WaitSet, DetectsMisuse) {
  Latch latch;
  const Pipe pipe;
  WaitSet set;
  EXPECT_TRUE(set.wait_for(1ms).empty());
  EXPECT_TRUE(is_misuse("would never return", [&] { set.wait(); }));

  const Source removed = set.add(latch, 1);
  set.remove(removed);
  const Source object = set.add(latch, 2);
  const Source descriptor = set.add(pipe.reader(), Io::readable, 3);
  for (const Source stranger : {Source(), removed, WaitSet().add(latch, 4)}) {
    EXPECT_TRUE(is_misuse("not in this WaitSet", [&] { set.pause(stranger); }));
  }
  EXPECT_TRUE(is_misuse("is not a descriptor", [&] { set.modify(object, Io::readable); }));
  EXPECT_TRUE(is_misuse("is a descriptor", [&] { set.modify(descriptor, latch); }));
}

TEST(WaitSet, TakesItsSourcesAlongWhenMoved) {
  Latch latch;
  latch.set();
  WaitSet first;
  const Source source = first.add(latch, 1);
  WaitSet second = std::move(first);
  EXPECT_EQ(second.wait().front().source, source);
  // NOLINTNEXTLINE(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  EXPECT_TRUE(is_misuse("moved from", [&] { first.poll(); }));
}

TEST(WaitSet, ThrowingPredicateLeavesItUsable) {
  ConditionVariable cv;
  Latch latch;
  WaitSet set;
  set.add(latch, 1);
  set.add(cv.when([] { return waiters().empty() ? false : throw std::range_error("mine"); }), 2);
  EXPECT_THROW(set.wait(), std::range_error);
  EXPECT_THROW(std::ignore = set.arm(), std::range_error);
  EXPECT_TRUE(waiters().empty());
  latch.set();
  EXPECT_EQ(tags_of(set.wait()), Tags{1});
}

TEST(WaitSet, RefusesCallsFromItsOwnPredicates) {
  ConditionVariable cv;
  WaitSet set;
  Source self;
  self = set.add(cv.when([&] { return set.remove(self), true; }), 1);
  EXPECT_TRUE(is_misuse("in the middle of a wait", [&] { set.wait(); }));
  EXPECT_TRUE(is_misuse("in the middle of a wait", [&] { std::ignore = set.arm(); }));
  set.modify(self, cv.when(always));
  EXPECT_EQ(tags_of(set.wait()), Tags{1});
}

TEST(WaitSet, LooksAtItsDescriptorsOnceMoreWhenASignalOutlastsTheTimeout) {
  Pipe pipe;
  WaitSet set;
  set.add(pipe.reader(), Io::readable, 1);
  const auto deadline = steady_clock::now() + 50ms;
  Tags tags;
  Thread waiter([&] { tags = tags_of(set.wait_until(deadline)); });
  bool in_time = false;
  const SignalHandler handler(SIGUSR1, [&] {
    pipe.put();
    in_time = steady_clock::now() < deadline;
    std::this_thread::sleep_until(deadline);
  });
  if (waiter.falls_asleep()) waiter.signal(SIGUSR1);
  waiter.join();
  if (!in_time) GTEST_SKIP() << "the signal came after the deadline";
  EXPECT_EQ(tags, Tags{1});
}

TEST(WaitSet, DestroyedWhileArmedLeavesItsObjects) {
  Assortment all;
  {
    WaitSet set;
    all.add_to(set);
    ASSERT_TRUE(set.arm());
  }
  EXPECT_EQ(slots_in_use(), 0U);
  for (std::uint64_t tag = 0; tag < Assortment::kKinds; ++tag) all.make_ready(tag);
}

TEST(WaitSet, HoldsThousandsOfDescriptorsAndHundredsOfObjects) {
  constexpr std::size_t kDescriptors = 3'000;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur < kDescriptors + 100) GTEST_SKIP() << "the limit on open files is too low";

  std::vector<detail::Descriptor> counters;
  std::vector<Watermark> marks(500);
  WaitSet set;
  for (std::size_t i = 0; i < kDescriptors; ++i) {
    set.add(counters.emplace_back(::eventfd(0, EFD_CLOEXEC)).get(), Io::readable, i);
  }
  for (std::size_t i = 0; i < marks.size(); ++i) set.add(marks[i].at_least(1), kDescriptors + i);

  Sleeper waiter([&] { EXPECT_EQ(tags_of(set.wait()), Tags{kDescriptors + 499}); });
  marks.back().advance(1);
  waiter.join();

  for (const auto& counter : counters) ::eventfd_write(counter.get(), 1);
  for (Watermark& mark : marks) mark.advance(1);
  Tags everything(kDescriptors + marks.size());
  std::iota(everything.begin(), everything.end(), 0);
  EXPECT_EQ(tags_of(set.wait()), everything);
}

}  // namespace
}  // namespace latchkey::test
