// kill -9 of members that wait and notify: at chosen moments, at each instruction, and at random.
#include <deque>
#include <random>

#include "region/fixture.hpp"
#include "support/seccomp.hpp"
#include "support/stepping.hpp"

namespace latchkey::test {
namespace {

using Crashes = RegionTest;
using Clock = std::chrono::steady_clock;

// A wake for a set that is armed now must reach it at once.
void expect_whole(Mailbox& mailbox, Method method) {
  const std::uint64_t n = mailbox.count.load(std::memory_order_acquire) + 1;
  WaitSet set;
  mailbox.add_to(set, method, n);
  ASSERT_TRUE(set.arm());
  mailbox.send(method);
  EXPECT_TRUE(is_readable(set));
  EXPECT_EQ(set.poll().size(), 1U);
}

// A child that stops as soon as it has queued. Once resumed, it succeeds only if a notify has picked it.
Child stopped_waiter(ConditionVariable& cv) {
  struct Stopper {
    void lock() {}
    void unlock() { ::raise(SIGSTOP); }
  };
  Child child([&] {
    Stopper stopper;
    EXPECT_EQ(cv.wait_for(stopper, 0s), std::cv_status::no_timeout);
  });
  await_stopped(child);
  return child;
}

TEST_F(Crashes, BothKindsOfNotifySkipADeadWaiter) {
  const SharedRegion region = create();
  for (const Method method : {Method::notify_one, Method::notify_all}) {
    const auto expect_reached = [&](Child waiter) {
      region->ping.send(method);
      waiter.resume();
      EXPECT_TRUE(waiter.succeeds());
    };
    Child first = sleeping_child([&] { region->ping.await(method, UINT64_MAX); });
    Child second = stopped_waiter(region->ping.cv);
    first.kill();
    expect_reached(std::move(second));
    expect_reached(stopped_waiter(region->ping.cv));
  }
}

TEST_F(Crashes, ADeadWaitersQueueIsCleanedAndNoOther) {
  const SharedRegion region = create({.waiters = 2});
  for (const Method method : {Method::notify_all, Method::watermark}) {
    Child on_x = sleeping_child([&] { region->ping.await(method, UINT64_MAX); });
    WaitSet on_y;
    on_y.add(region->pong.cv.when([] { return false; }), 0);
    ASSERT_TRUE(on_y.arm());
    on_x.kill();
    expect_whole(region->ping, method);  // It needs the dead one's slot.
    ASSERT_EQ(region.waiters().size(), 1U);
    EXPECT_TRUE(region.waiters()[0].alive);
    EXPECT_EQ(region.waiters()[0].object, offsetof(Shared, pong) + offsetof(Mailbox, cv));
    region->pong.cv.notify_all();
    EXPECT_TRUE(is_readable(on_y));
  }
}

TEST_F(Crashes, AWakeThatDiesWithItsWaiterOrIsRefusedIsMadeGood) {
  SKIP_WITHOUT_SECCOMP();
  const SharedRegion region = create();
  Child chosen = sleeping_child([&] { region->ping.await(Method::notify_one, 1); });
  Child next = sleeping_child([&] { region->ping.await(Method::notify_one, 1); });
  Child in_futex = sleeping_child([&] { region->pong.latch.wait(); });
  Child in_epoll = sleeping_child([&] { wait_any(region->ping.latch, region.creator().exited()); });
  Child watcher = sleeping_child([&] { wait_any(region->pong.mark.at_least(1), region.creator().exited()); });
  chosen.stop();
  region->ping.send(Method::notify_one);
  chosen.kill();
  EXPECT_TRUE(in_child([&] {
    refuse({SYS_futex}, EPERM);
    refuse({SYS_write}, EPERM);
    region->pong.latch.set();
    region->ping.latch.set();
    refuse({SYS_openat}, EMFILE);
    region->pong.mark.advance(1);
    ::_exit(0);
  }));
  for (Child* child : {&next, &in_futex, &in_epoll, &watcher}) EXPECT_TRUE(child->succeeds());
}

TEST_F(Crashes, ASleeperThatMayNotReadItsWakeFifoIsStillWoken) {
  SKIP_WITHOUT_SECCOMP();
  const SharedRegion region = create();
  Latch own;
  Child sleeper = sleeping_child([&] {
    refuse({SYS_read}, EPERM);
    for (std::uint64_t n = 1; n <= 2; ++n)
      wait_any(own, region->ping.mark.at_least(n)), region->pong.mark.advance(n);
  });
  for (std::uint64_t n = 1; n <= 2; ++n) {
    await_asleep(sleeper.pid());
    region->ping.mark.advance(n);
    std::ignore = region->pong.mark.wait(n);
  }
  EXPECT_TRUE(sleeper.succeeds());
}

// Each death gets a mailbox of its own with waiters on it, so that they can all recover in the same second.
class EachInstruction : public RegionTest {
 protected:
  struct Stage {
    Mailbox mailbox;
    std::atomic<bool> finished{false};
  };
  static constexpr std::size_t kBatch = 256;
  using Stages = Region<std::array<Stage, kBatch>>;

  // Given the mailbox, does what need not be stepped through, and returns the rest.
  using Victim = std::function<std::function<void()>(Mailbox&)>;

  void SetUp() override { SKIP_WITHOUT_STEPPING(); }
  void TearDown() override { finish_batch(); }

  // Unless the run is long, it takes one instruction in `stride`.
  void kill_at_each_step(Method method, std::size_t stride, const Victim& victim) {
    if (long_run()) stride = 1;
    kill_at(SIZE_MAX, method, victim);
    std::size_t deaths = 0;
    for (std::size_t step = 1 + seed() % stride; kill_at(step, method, victim); step += stride) ++deaths;
    EXPECT_GT(deaths, 0U);
  }

 private:
  // Returns false if the call ended sooner.
  bool kill_at(std::size_t step, Method method, const Victim& victim) {
    feed_watchdog();
    if (methods_.size() == kBatch) finish_batch();
    if (!stages_) stages_ = Stages::create(path, {.members = 8});
    Stage& stage = (**stages_)[methods_.size()];
    Mailbox& mailbox = stage.mailbox;
    methods_.push_back(method);
    survivors_.emplace_back([&mailbox, method] { mailbox.await(method, 1); });
    if (method != Method::latch) survivors_.emplace_back([&mailbox, method] { mailbox.await(method, 1); });

    Child child([&] {
      const std::function<void()> call = victim(mailbox);
      Interruption(step).run(
          [&] {
            call();
            stage.finished.store(true, std::memory_order_relaxed);
          },
          [] { ::raise(SIGKILL); });
    });
    EXPECT_EQ(child.wait(), 128 + SIGKILL);
    // What the victim has published must reach the survivors unaided.
    const bool published = method == Method::watermark ? mailbox.mark.value() > 0
                           : method == Method::latch   ? mailbox.latch.is_set()
                                                       : mailbox.has(1);
    if (!published) {
      mailbox.send(method);
      if (method == Method::notify_one) mailbox.send(method);
    }
    return !stage.finished.load(std::memory_order_relaxed);
  }

  void finish_batch() {
    survivors_.clear();
    for (std::size_t i = 0; i < methods_.size(); ++i) expect_whole((**stages_)[i].mailbox, methods_[i]);
    methods_.clear();
    stages_.reset();
    Stages::remove(path);
  }

  std::optional<Stages> stages_;
  std::vector<Method> methods_;
  std::deque<Sleeper> survivors_;
};

TEST_F(EachInstruction, ANotifierIsKilled) {
  for (const Method method : kMethods) {
    kill_at_each_step(method, 11,
                      [method](Mailbox& mailbox) { return [&mailbox, method] { mailbox.send(method); }; });
  }
}

TEST_F(EachInstruction, AWaiterIsKilledAsItQueuesAndLeaves) {
  for (const Method method : {Method::notify_one, Method::watermark}) {
    kill_at_each_step(method, 17, [method](Mailbox& mailbox) -> std::function<void()> {
      // The steps of a wait that touch the queue, with the slot taken beforehand.
      const auto queue_and_leave = [](auto source) {
        auto op = std::make_shared<detail::WaitOp<Platform>>(detail::Waiter<Platform>(source.table()));
        return [source, op]() mutable {
          op->start(source);
          op->cancel();
        };
      };
      if (method == Method::watermark) return queue_and_leave(mailbox.mark.at_least(1));
      return queue_and_leave(mailbox.cv.when([] { return false; }));
    });
  }
}

TEST_F(EachInstruction, AWaiterIsKilledAsItFreesTheSlotsOfTheDead) {
  bool finished = false;
  const std::size_t stride = long_run() ? 1 : 13;
  for (std::size_t step = 1 + seed() % stride; !finished; step += stride) {
    feed_watchdog();
    const SharedRegion region = create({.waiters = 2, .members = 4});
    {
      const Child queued = sleeping_child([&] { region->ping.await(Method::notify_one, 1); });
      const Child unqueued = sleeping_child([&] { wait_any(region.creator().exited()); });
    }
    static_cast<void>(region.peers());
    Child([&] {
      auto& table = region->ping.mark.at_least(1).table();
      const auto free_slots = [&] {
        detail::reclaim_slots(table);
        region->address.store(1, std::memory_order_relaxed);
      };
      Interruption(step).run(free_slots, [] { ::raise(SIGKILL); });
    }).wait();
    finished = region->address.load(std::memory_order_relaxed) == 1;

    const SharedRegion again = open();
    WaitSet other;  // Takes the second slot.
    other.add(again->pong.latch, 0);
    ASSERT_TRUE(other.arm());
    expect_whole(again->ping, Method::notify_one);
    SharedRegion::remove(path);
  }
}

// Victims wait, notify and lock until they are killed. Survivors follow each mailbox throughout.
class Storm : public RegionTest {
 protected:
  static constexpr std::size_t kVictims = 4;
  static constexpr std::size_t kSurvivors = 7;
  static constexpr std::size_t kMembers = 2 + kVictims + kSurvivors;
  static constexpr std::size_t kWaiters = 32;  // Few, so that the slots of the dead are soon needed.

  struct Arena {
    std::array<Mailbox, 4> mailboxes;  // One for each Method.
    std::array<Latch, kVictims> latches;
    std::array<std::atomic<std::uint64_t>, kSurvivors> seen{};
    SpinLock spin;
    std::atomic<std::uint64_t> debits{0};  // Equal whenever the lock is free.
    std::atomic<std::uint64_t> credits{0};
    std::atomic<std::uint64_t> takeovers{0};
    std::array<std::atomic<bool>, kVictims> at_work{};
  };

  // The first four survivors sleep on a futex, and the rest in epoll.
  static Method method_of(std::size_t survivor) { return kMethods[survivor % 4]; }
  Mailbox& mailbox(Method method) { return arena->mailboxes[static_cast<std::size_t>(method)]; }

  [[noreturn]] void survive(std::size_t me) {
    const Method method = method_of(me);
    Mailbox& followed = mailbox(method);
    WaitSet set;
    set.add(arena.creator().exited(), 1);
    for (std::uint64_t next = 1;;) {
      feed_watchdog();
      if (me < 4) {
        followed.await(method, next);
      } else {
        const Source source = followed.add_to(set, method, next);
        static_cast<void>(set.wait());
        set.remove(source);
      }
      const std::uint64_t seen = method == Method::watermark ? followed.mark.value()
                                                             : followed.count.load(std::memory_order_acquire);
      if (me == 0) transfer();
      arena->seen[me].store(seen, std::memory_order_release);
      next = seen + 1;
    }
  }

  void transfer() {
    const RegionGuard guard = arena.lock(arena->spin);
    const std::uint64_t debits = arena->debits.load(std::memory_order_relaxed);
    if (guard.owner_died()) {
      arena->takeovers.fetch_add(1, std::memory_order_relaxed);
      arena->credits.store(debits, std::memory_order_relaxed);
    }
    if (arena->credits.load(std::memory_order_relaxed) != debits) detail::die("the lock had two holders");
    arena->debits.store(debits + 1, std::memory_order_relaxed);
    detail::relax(20);
    arena->credits.fetch_add(1, std::memory_order_relaxed);
  }

  [[noreturn]] void be_victim(std::size_t me, unsigned victim_seed) {
    std::minstd_rand random(victim_seed);
    Latch& latch = arena->latches[me];
    WaitSet set;
    set.add(arena.creator().exited(), 1);
    arena->at_work[me].store(true, std::memory_order_relaxed);
    while (true) {
      const std::chrono::microseconds timeout(random() % 200);
      const Method method = kMethods[random() % 3];
      Mailbox& chosen = mailbox(method);
      const std::uint64_t next = chosen.count.load(std::memory_order_relaxed) + 1 + random() % 4;
      switch (random() % 8) {
        case 0:
          std::ignore = chosen.cv.wait_for(timeout, [&] { return chosen.has(next); });
          break;
        case 1:
          std::ignore = mailbox(Method::watermark).mark.wait_for(timeout, next);
          break;
        case 2:
          latch.reset();
          std::ignore = latch.wait_for(timeout);
          break;
        case 3: {
          const Source source = chosen.add_to(set, method, next);
          static_cast<void>(set.wait_for(timeout));
          set.remove(source);
          break;
        }
        case 4:
          for (int i = 0; i < 10; ++i) transfer();
          break;
        default:
          for (const Method each : kMethods) mailbox(each).send(each);
          arena->latches[random() % kVictims].set();
      }
    }
  }

  // Sends on each mailbox. The result tells whether all survivors have seen that.
  std::function<bool()> challenge() {
    std::array<std::uint64_t, kSurvivors> sent{};
    for (std::size_t i = 0; i < kSurvivors; ++i) {
      sent[i] = mailbox(method_of(i)).count.load(std::memory_order_relaxed) + 1;
      mailbox(method_of(i)).send(method_of(i));
    }
    return [this, sent] {
      for (std::size_t i = 0; i < kSurvivors; ++i) {
        if (arena->seen[i].load(std::memory_order_acquire) < sent[i]) return false;
      }
      return true;
    };
  }

  // The watchdog is fed only when every survivor has answered.
  void rage(std::size_t kills) {
    std::array<std::optional<Child>, kVictims> victims;
    std::function<bool()> answered = challenge();
    Clock::time_point asked = Clock::now();
    for (std::size_t killed = 0; killed < kills;) {
      const std::size_t place = random() % kVictims;
      if (victims[place]) {
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
        ::kill(victims[place]->pid(), SIGKILL);
        ASSERT_EQ(victims[place]->wait(), 128 + SIGKILL);
        // One that was still starting does not count.
        killed += arena->at_work[place].exchange(false, std::memory_order_relaxed) ? 1 : 0;
      }
      victims[place].emplace([&, victim_seed = random()] { be_victim(place, victim_seed); });
      // Whatever state a death leaves the tables in, it must not pass for damage.
      if (killed % 16 == 0) static_cast<void>(Region<Arena>::open(path));
      if (answered()) {
        feed_watchdog();
        slowest = std::max(slowest, Clock::now() - asked);
        answered = challenge();
        asked = Clock::now();
      }
    }
  }

  std::mt19937 random{seed()};
  const Region<Arena> arena = Region<Arena>::create(path, {.waiters = kWaiters, .members = kMembers});
  Clock::duration slowest{};
};

TEST_F(Storm, StrandsNobodyAndLeaksNothing) {
  const std::size_t kills = long_run() ? 100'000 : sanitized() ? 100 : 500;
  const std::size_t kills_between_calms = long_run() ? 5'000 : kills;
  std::vector<Child> survivors;
  survivors.reserve(kSurvivors);
  for (std::size_t i = 0; i < kSurvivors; ++i) survivors.emplace_back([this, i] { survive(i); });

  for (std::size_t done = 0; done < kills; done += kills_between_calms) {
    ASSERT_NO_FATAL_FAILURE(rage(kills_between_calms));
    // With no victim's notifies to hide a broken queue, lost wakes would add up to the watchdog's limit.
    for (int round = 0; round < 200; ++round) poll_until(challenge());
    EXPECT_EQ(arena.peers().size(), 1 + kSurvivors);
    for (const Child& survivor : survivors) {
      // Beside its own few, a member keeps open the wake FIFOs that it has signalled.
      EXPECT_LE(names_in("/proc/" + std::to_string(survivor.pid()) + "/fd").size(),
                descriptors_at_start + 8 + kMembers);
    }
  }
  EXPECT_LT(slowest, 2s) << "promise 13";
  RecordProperty("slowest_answer_ms", static_cast<int>(slowest / 1ms));
  RecordProperty("lock_takeovers", static_cast<int>(arena->takeovers.load(std::memory_order_relaxed)));
  survivors.clear();

  // A death FIFO for each member and a wake FIFO for each set, and perhaps a draft of each.
  EXPECT_LE(names_in(folder).size(), 4 * kMembers);
  std::vector<Region<Arena>> seats;
  while (seats.size() < kMembers - 1) seats.push_back(Region<Arena>::open(path));
  Mailbox& last = mailbox(Method::watermark);
  std::array<WaitSet, kWaiters> sets;  // Each needs a slot and a wake FIFO.
  for (WaitSet& set : sets) {
    last.add_to(set, Method::watermark, last.mark.value() + 1);
    EXPECT_TRUE(set.arm());
  }
  last.send(Method::watermark);
  for (WaitSet& set : sets) EXPECT_TRUE(is_readable(set));
  Region<Arena>::remove(path);
  EXPECT_THAT(names_in(home), IsEmpty());
}

}  // namespace
}  // namespace latchkey::test
