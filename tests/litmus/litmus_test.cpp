// "Store, then notify" against "enqueue, then look", on two real cores, with the store held up in its buffer.
// A wake is lost if the waiter sees no store and the notifier sees no waiter. Each test has a control without
// the barrier, and is skipped where even that loses none.
#include <latchkey/latchkey.hpp>

#include <random>

#include "support/child.hpp"
#include "support/membarrier.hpp"
#include "support/threads.hpp"

namespace latchkey::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

struct alignas(128) Line : std::atomic<std::uint64_t> {};

void evict(Line& line) {
  line.store(0, std::memory_order_relaxed);
#ifdef __x86_64__
  __builtin_ia32_clflush(&line);
#else
  asm volatile("dc civac, %0" ::"r"(&line) : "memory");
#endif
}

constexpr std::uint64_t kLastRound = UINT64_MAX;

// A Subject has publish(round) and unfence() for one side, and for the other a Waitable, source(round).

struct CvSubject {
  void publish(std::uint64_t round) {
    value.store(round, std::memory_order_release);
    cv.notify_one();
  }
  void unfence() {
    for (int i = 0; i <= Platform::kFirstIdleNotifies; ++i) cv.notify_one();
  }
  // The fault that the fenced state's read-modify-write prevents.
  void publish_after_unfenced_look(std::uint64_t round, const Line& waiting) {
    value.store(round, std::memory_order_release);
    Platform::light_fence();
    if (waiting.load(std::memory_order_relaxed) == round) cv.notify_one();
  }
  auto source(std::uint64_t round) {
    return cv.when([this, round] { return value.load(std::memory_order_acquire) == round; });
  }

  Line value{};
  ConditionVariable cv;
};

template <void (Watermark::*kAdvance)(std::uint64_t) noexcept>
struct MarkSubject {
  void publish(std::uint64_t round) { (mark.*kAdvance)(kFirst + round); }
  void unfence() {
    while (mark.value() < kFirst) mark.advance(mark.value() + 1);
  }
  auto source(std::uint64_t round) { return mark.at_least(kFirst + round); }

  static constexpr std::uint64_t kFirst = Platform::kFirstIdleNotifies + 1;
  Watermark mark;
};
using AdvanceSubject = MarkSubject<&Watermark::advance>;
using ExclusiveSubject = MarkSubject<&Watermark::advance_exclusive>;

// Starts the two sides of each round at about the same moment.
struct Track {
  static std::uint64_t await(const Line& line, std::uint64_t round) {
    for (unsigned spins = 1;; ++spins) {
      if (const auto seen = line.load(std::memory_order_acquire); seen >= round) return seen;
      if (spins % 100'000 == 0) std::this_thread::sleep_for(1us);
    }
  }

  void serve(auto publish) {
    pin(1);
    for (std::uint64_t round = 1; await(started, round) != kLastRound; ++round) {
      // These lines are in no cache, so the stores that follow queue behind the misses.
      for (Line& line : ballast) line.store(round, std::memory_order_relaxed);
      publish(round);
      published.store(round, std::memory_order_release);
    }
  }

  // play(round, start, await_publish) returns whether the wake was lost.
  unsigned count_losses(auto play) {
    pin(0);
    std::minstd_rand random(seed());
    unsigned lost = 0;
    const auto end = steady_clock::now() + (long_run() ? 10'000ms : 200ms);
    for (std::uint64_t round = 1; steady_clock::now() < end; ++round) {
      const auto start = [&] {
        for (Line& line : ballast) evict(line);
        started.store(round, std::memory_order_seq_cst);
        for (auto delay = random() % 32; delay > 0; --delay) detail::relax();
      };
      lost += play(round, start, [&] { await(published, round); }) ? 1 : 0;
    }
    started.store(kLastRound, std::memory_order_release);
    return lost;
  }

  Line started{};
  Line published{};
  Line waiting{};
  std::array<Line, 32> ballast{};
};

template <class Subject>
struct Arena {
  Track track;
  Subject subject;
};

enum class State : bool { unfenced, fenced };
enum class Between : bool { threads, processes };

struct Losses {
  unsigned all = 0;
  unsigned unforeseen = 0;  // The waiter would not have looked again soon.
};

template <class Subject>
Losses race(Between between, State state, auto publish) {
  std::optional<Region<Arena<Subject>>> region;
  const auto own = std::make_unique<Arena<Subject>>();
  Arena<Subject>& arena =
      between == Between::threads ? *own : *region.emplace(Region<Arena<Subject>>::anonymous());
  const auto serve = [&] { arena.track.serve([&](std::uint64_t round) { publish(arena, round); }); };
  std::optional<Thread> thread;
  std::optional<Child> child;
  between == Between::threads ? void(thread.emplace(serve)) : void(child.emplace(serve));

  Losses losses;
  losses.all = arena.track.count_losses([&](std::uint64_t round, auto start, auto await_publish) {
    if (state == State::unfenced) {
      std::destroy_at(&arena.subject);
      std::construct_at(&arena.subject)->unfence();
    }
    // The steps of a wait, up to the point where it would park.
    auto source = arena.subject.source(round);
    detail::WaitOp<Platform> op(detail::Waiter<Platform>(source.table()));
    const auto began = steady_clock::now();
    start();
    arena.track.waiting.store(round, std::memory_order_seq_cst);
    op.start(source);
    const bool saw_store = source.ready();
    await_publish();
    const bool lost = !saw_store && op.pending();
    if (lost) {
      const std::chrono::nanoseconds park(op.waiter().longest_park());
      losses.unforeseen += park > 1ms + 10 * (steady_clock::now() - began) ? 1 : 0;
    }
    return lost;
  });
  if (child) {
    EXPECT_TRUE(child->succeeds());
  }
  return losses;
}

constexpr auto kPublish = [](auto& arena, std::uint64_t round) { arena.subject.publish(round); };

class Litmus : public testing::Test {
 protected:
  void SetUp() override {
    if (usable_cores() < 2) GTEST_SKIP() << "it needs two cores";
  }

  static void require_control(unsigned lost) {
    std::cout << "wakes lost by the control: " << lost << "\n";
    if (lost == 0) GTEST_SKIP() << "the control lost no wake, so this run shows nothing";
  }

  template <class Subject>
  static void unfenced_between_threads() {
    SKIP_WITHOUT_MEMBARRIER();
    EXPECT_EQ(race<Subject>(Between::threads, State::unfenced, kPublish).all, 0U);

    auto& can_fence = detail::this_process().table.can_fence;
    can_fence.store(false, std::memory_order_relaxed);
    const Losses control = race<Subject>(Between::threads, State::unfenced, kPublish);
    can_fence.store(true, std::memory_order_relaxed);
    EXPECT_EQ(control.unforeseen, 0U);
    require_control(control.all);
  }

  // There is no barrier here, so it is its own control.
  template <class Subject>
  static void unfenced_between_processes() {
    const Losses losses = race<Subject>(Between::processes, State::unfenced, kPublish);
    EXPECT_EQ(losses.unforeseen, 0U);
    require_control(losses.all);
  }

  static void fenced(Between between) {
    EXPECT_EQ(race<CvSubject>(between, State::fenced, kPublish).all, 0U);
    EXPECT_EQ(race<AdvanceSubject>(between, State::fenced, kPublish).all, 0U);
    EXPECT_EQ(race<ExclusiveSubject>(between, State::fenced, kPublish).all, 0U);
    require_control(race<CvSubject>(between, State::fenced, [](auto& arena, std::uint64_t round) {
                      arena.subject.publish_after_unfenced_look(round, arena.track.waiting);
                    }).all);
  }
};

TEST_F(Litmus, UnfencedNotifyBetweenThreads) { unfenced_between_threads<CvSubject>(); }
TEST_F(Litmus, UnfencedAdvanceBetweenThreads) { unfenced_between_threads<ExclusiveSubject>(); }
TEST_F(Litmus, FencedBetweenThreads) { fenced(Between::threads); }
TEST_F(Litmus, UnfencedNotifyBetweenProcessesIsMadeGoodSoon) { unfenced_between_processes<CvSubject>(); }
TEST_F(Litmus, UnfencedAdvanceBetweenProcessesIsMadeGoodSoon) {
  unfenced_between_processes<ExclusiveSubject>();
}
TEST_F(Litmus, FencedBetweenProcesses) { fenced(Between::processes); }

// "Reset, then look for work" against "add work, then set", on a Latch that is set already.
unsigned race_reset(auto set) {
  Track track;
  Line work{};
  Latch latch;
  const Thread setter([&] {
    track.serve([&](std::uint64_t round) {
      work.store(round, std::memory_order_release);
      set(latch);
    });
  });
  return track.count_losses([&](std::uint64_t round, auto start, auto await_publish) {
    latch.set();
    start();
    latch.reset();
    const bool saw_work = work.load(std::memory_order_acquire) == round;
    await_publish();
    return !saw_work && !latch.is_set();
  });
}

TEST_F(Litmus, OwnerThatResetsSeesTheWorkOrASetLatch) {
  EXPECT_EQ(race_reset([](Latch& latch) { latch.set(); }), 0U);
  require_control(race_reset([](Latch& latch) {
    Platform::light_fence();
    if (!latch.is_set()) latch.set();
  }));
}

}  // namespace
}  // namespace latchkey::test
