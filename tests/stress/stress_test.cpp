// Each scenario goes in rounds, and a round ends only if every wake in it arrives: nothing else would wake
// its sleepers. Plain data travels with the wakes, for ThreadSanitizer to check.
#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>

#include <mutex>

#include "support/channel.hpp"
#include "support/membarrier.hpp"
#include "support/pipe.hpp"
#include "support/watchdog.hpp"
#include "turmoil.hpp"

namespace latchkey::test {
namespace {

struct Objects {
  SpinLock lock;
  Mutex mutex;
  SharedMutex pages;
  Latch latch;
  ConditionVariable cv;
  Watermark mark;
  Watermark round;  // Closed after the last.
  Watermark finished;
};

class Stress : public testing::TestWithParam<Setting> {
 protected:
  static void run(const std::function<void(Objects&)>& scenario) {
    run_in_turmoil(GetParam(), [&] {
      if (!GetParam().in_region) return scenario(*std::make_unique<Objects>());
      // A second look would make good a lost wake. With all members in one process, none is needed.
      const auto region = Region<Objects>::anonymous();
      auto& table = detail::Runtime<Platform>::table_of(&*region);
      table.look_interval = sleepers_stay_asleep() ? detail::kForever : detail::kSecond;
      table.can_fence.store(sleepers_stay_asleep(), std::memory_order_relaxed);
      scenario(*region);
    });
  }

  // In each round every thread does its part, while this one leads.
  static void in_rounds(Objects& objects, const std::function<void(unsigned, std::uint64_t)>& part,
                        const std::function<void(std::uint64_t)>& lead) {
    std::atomic<std::uint64_t> parts{0};
    const auto follow = [&](unsigned thread) {
      for (std::uint64_t round = 1; objects.round.wait(round); ++round) {
        dawdle();
        part(thread, round);
        objects.finished.advance(parts.fetch_add(1, std::memory_order_acq_rel) + 1);
      }
    };
    with_threads(threads(), follow, [&] {
      for (std::uint64_t round = 1; round == 1 || another_round(); ++round) {
        objects.round.advance_exclusive(round);
        dawdle();
        lead(round);
        std::ignore = objects.finished.wait(round * threads());
      }
      objects.round.close();
    });
  }

  static void count_under(auto& lock, Objects& objects) {
    std::uint64_t count = 0;
    std::uint64_t rounds = 0;
    const auto increment = [&] {
      // Enough, now and then, for a Mutex to drop its fence.
      for (int left = random_below(8 * threads()) == 0 ? 1100 : 0; left > 0; --left)
        lock.lock(), lock.unlock();
      if (!lock.try_lock_for(random_timeout())) lock.lock();
      const std::uint64_t before = count;
      dawdle();
      count = before + 1;
      lock.unlock();
    };
    in_rounds(
        objects, [&](unsigned, std::uint64_t) { increment(); },
        [&](std::uint64_t) { increment(), ++rounds; });
    EXPECT_EQ(count, rounds * (threads() + 1));
  }

  static unsigned threads() { return GetParam().threads; }
};

constexpr std::array kSettings{Setting{"one_core", 1, 3}, Setting{"two_cores", 2, 1},
                               Setting{"few_threads", 2, 3}, Setting{"many_threads", 2, 32},
                               Setting{"in_region", 2, 3, true}};
INSTANTIATE_TEST_SUITE_P(, Stress, testing::ValuesIn(kSettings), testing::PrintToStringParamName());

TEST_P(Stress, SpinLockExcludes) {
  run([](Objects& objects) { count_under(objects.lock, objects); });
}

TEST_P(Stress, MutexExcludes) {
  run([](Objects& objects) { count_under(objects.mutex, objects); });
}

TEST_P(Stress, SharedMutexShowsReadersWholeWrites) {
  run([](Objects& objects) {
    SharedMutex& lock = objects.pages;
    std::array<std::uint64_t, 2> halves{};
    const auto write = [&] { ++halves[0], dawdle(), ++halves[1]; };
    const auto use = [&](std::uint64_t round) {
      // In some rounds the readers go on long enough to drop their fence.
      for (unsigned left = round % 16 == 0 ? 6000 / threads() : random_below(20); left > 0; --left) {
        const SharedLockGuard reading(lock);
        ASSERT_EQ(halves[0], halves[1]);
      }
      if (random_below(2) == 0) {
        if (!lock.try_lock_for(random_timeout())) lock.lock();
        return write(), lock.unlock();
      }
      if (!lock.try_lock_shared_for(random_timeout())) lock.lock_shared();
      if (lock.try_upgrade()) write(), lock.downgrade();
      dawdle();
      EXPECT_EQ(halves[0], halves[1]);
      lock.unlock_shared();
    };
    in_rounds(objects, [&](unsigned, std::uint64_t round) { use(round); }, use);
  });
}

TEST(ThreadSanitizer, FindsLocksThatAreTakenInBothOrders) {
#ifdef LATCHKEY_THREAD_SANITIZER
  const auto invert = [](auto& first, auto& second) {
    first.lock(), second.lock(), second.unlock(), first.unlock();
    second.lock(), first.lock(), first.unlock(), second.unlock();
    std::exit(0);
  };
  Objects objects;
  EXPECT_DEATH(invert(objects.mutex, objects.pages), "lock-order-inversion");
#else
  GTEST_SKIP() << "this build has no ThreadSanitizer";
#endif
}

TEST_P(Stress, LatchBringsItsOwnerEverySettersWork) {
  run([](Objects& objects) {
    std::vector<std::uint64_t> work(threads());
    std::vector<std::atomic<std::uint64_t>> posted(threads());
    const auto post = [&](unsigned thread, std::uint64_t round) {
      work[thread] = round;
      posted[thread].store(round, std::memory_order_release);
      objects.latch.set();
    };
    in_rounds(objects, post, [&](std::uint64_t round) {
      const auto current = [round](const auto& post) {
        return post.load(std::memory_order_acquire) == round;
      };
      for (objects.latch.reset(); !std::ranges::all_of(posted, current); objects.latch.reset())
        objects.latch.wait();
      EXPECT_EQ(std::ranges::count(work, round), threads());
    });
  });
}

TEST_P(Stress, LatchIsDestroyedAsSoonAsItIsSeenSet) {
  run([](Objects& objects) {
    struct Reply {
      Latch latch;
      std::uint64_t round = 0;
    };
    std::vector<Reply*> replies(threads());
    const auto answer = [&](unsigned thread, std::uint64_t round) {
      std::ignore = objects.mark.wait(round);
      Reply& reply = *replies[thread];
      reply.round = round;
      dawdle();
      reply.latch.set();
    };
    in_rounds(objects, answer, [&](std::uint64_t round) {
      for (Reply*& reply : replies) reply = new Reply;
      objects.mark.advance(round);
      for (Reply* reply : replies) {
        if (!reply->latch.wait_for(random_timeout())) reply->latch.wait();
        EXPECT_EQ(reply->round, round);
        delete reply;
      }
    });
  });
}

struct Failure {};

// Thread 0 takes whatever the others leave. Half of them throw at the sight of a job, and half try for one
// and may give up.
TEST_P(Stress, NotifyOneIsPassedOnByThoseWhoGiveUp) {
  for (const bool locking : {false, true}) {
    run([locking](Objects& objects) {
      std::mutex mutex;
      std::atomic<int> jobs{0};
      std::atomic<std::uint64_t> taken{0};
      std::atomic<std::uint64_t> closed_round{0};
      std::uint64_t added = 0;
      const auto take = [&] {
        int seen = jobs.load(std::memory_order_relaxed);
        while (seen > 0 && !jobs.compare_exchange_weak(seen, seen - 1, std::memory_order_acquire)) {
        }
        if (seen > 0) objects.mark.advance(taken.fetch_add(1, std::memory_order_relaxed) + 1);
        return seen > 0;
      };
      const auto guard = [&] { return locking ? std::unique_lock(mutex) : std::unique_lock<std::mutex>(); };
      const auto consume = [&](unsigned thread, std::uint64_t round) {
        const auto closed = [&] { return closed_round.load(std::memory_order_acquire) == round; };
        const auto job_or_end = [&] { return take() || closed(); };
        auto lock = guard();
        if (thread % 2 == 1) {
          const auto choke = [&] {
            return jobs.load(std::memory_order_acquire) > 0 ? throw Failure() : closed();
          };
          try {
            return locking ? objects.cv.wait(lock, choke) : objects.cv.wait(choke);
          } catch (const Failure&) {
            return;
          }
        }
        while (thread == 0 && !closed())
          locking ? objects.cv.wait(lock, job_or_end) : objects.cv.wait(job_or_end);
        locking ? objects.cv.wait_for(lock, random_timeout(), job_or_end)
                : objects.cv.wait_for(random_timeout(), job_or_end);
      };
      in_rounds(objects, consume, [&](std::uint64_t round) {
        for (unsigned left = 1 + random_below(threads()); left > 0; --left, ++added) {
          guard(), jobs.fetch_add(1, std::memory_order_release);
          objects.cv.notify_one();
          dawdle();
        }
        std::ignore = objects.mark.wait(added);
        guard(), closed_round.store(round, std::memory_order_release);
        objects.cv.notify_all();
      });
      EXPECT_EQ(taken.load(std::memory_order_relaxed), added);
    });
  }
}

TEST_P(Stress, NotifyAllReachesEveryoneAsTheFenceComesAndGoes) {
  run([](Objects& objects) {
    std::atomic<std::uint64_t> published{0};
    std::uint64_t data = 0;
    const auto await = [&](unsigned thread, std::uint64_t round) {
      const auto reached = [&] { return published.load(std::memory_order_acquire) == round; };
      thread % 3 == 2 ? void(wait_any(objects.cv.when(reached))) : objects.cv.wait(reached);
      EXPECT_EQ(data, round);
    };
    in_rounds(objects, await, [&](std::uint64_t round) {
      data = round;
      published.store(round, std::memory_order_release);
      objects.cv.notify_all();
      std::ignore = objects.finished.wait(round * threads());
      for (unsigned idle = random_below(8) == 0 ? 990 + random_below(20) : 0; idle > 0; --idle)
        objects.cv.notify_one();
    });
  });
}

TEST_P(Stress, ConditionVariableIsDestroyedWhileItsWaitersTimeOut) {
  run([](Objects& objects) {
    std::mutex mutex;
    std::unique_ptr<ConditionVariable> cv;
    const auto wait = [&](unsigned, std::uint64_t) {
      std::unique_lock lock(mutex);
      if (cv) cv->wait_for(lock, random_timeout());
    };
    in_rounds(objects, wait, [&](std::uint64_t) {
      std::this_thread::sleep_for(random_timeout());
      const std::scoped_lock lock(mutex);
      for (unsigned i = 0; cv && i < threads(); ++i) cv->notify_one();
      cv = std::make_unique<ConditionVariable>();
    });
  });
}

TEST_P(Stress, WatermarkWakesFollowersAtScatteredTargets) {
  run([](Objects& objects) {
    static constexpr std::uint64_t kPerRound = 2'000;
    std::vector<std::uint64_t> log(kPerRound);
    const auto follow = [&](unsigned, std::uint64_t round) {
      const std::uint64_t target = round * kPerRound - random_below(1U << random_below(11));
      EXPECT_TRUE(objects.mark.wait_for(random_timeout() / 8, target) || objects.mark.wait(target));
      EXPECT_EQ(log[target % kPerRound], target);
    };
    in_rounds(objects, follow, [&](std::uint64_t round) {
      for (std::uint64_t position = objects.mark.value() + 1; position <= round * kPerRound; ++position) {
        log[position % kPerRound] = position;
        objects.mark.advance_exclusive(position);
        if (position % 256 == 0) dawdle();
      }
    });
  });
}

TEST_P(Stress, WaitSetHearsEveryKindOfSource) {
  run([](Objects& objects) {
    enum Kind : std::uint8_t { latch, predicate, position, stop, descriptor, kinds };
    std::atomic<std::uint64_t> published{0};
    std::array<std::uint64_t, kinds> data{};
    Pipe pipe;
    std::stop_source stopper;
    Watermark listening;  // Outside any Region, like the stop token.
    const auto speak = [&](unsigned thread, std::uint64_t round) {
      std::ignore = listening.wait(round);
      for (unsigned kind = thread; kind < kinds; kind += threads()) {
        dawdle();
        data[kind] = round;
        if (kind == latch) objects.latch.set();
        if (kind == predicate) published.store(round, std::memory_order_release), objects.cv.notify_one();
        if (kind == position) objects.mark.advance(round);
        if (kind == stop) std::stop_source(stopper).request_stop();
        if (kind == descriptor) pipe.put();
      }
    };
    WaitSet set;
    in_rounds(objects, speak, [&](std::uint64_t round) {
      stopper = std::stop_source();
      objects.latch.reset();
      set.add(objects.latch, latch);
      set.add(objects.cv.when([&] { return published.load(std::memory_order_acquire) == round; }), predicate);
      set.add(objects.mark.at_least(round), position);
      set.add(stopper.get_token(), stop);
      set.add(pipe.reader(), Io::readable, descriptor);
      listening.advance(round);
      for (unsigned heard = 0; heard < kinds;) {
        for (const Event& event : set.wait()) {
          if (event.tag == descriptor) pipe.take();
          EXPECT_EQ(data[event.tag], round);
          set.remove(event.source);
          ++heard;
        }
      }
    });
  });
}

// A token goes round a ring of threads.
void go_round(Way way, unsigned others, const std::function<bool(std::uint64_t)>& go_on, void (*pause)()) {
  std::vector<std::unique_ptr<Channel>> channels(others + 1);
  for (auto& channel : channels) channel = make_channel(way);
  std::uint64_t handoffs = 0;
  bool last = false;
  const auto pass_on = [&](unsigned thread) {
    for (std::uint64_t lap = 1, done = 0; done == 0; ++lap) {
      channels[thread]->await(lap);
      done = last ? 1 : 0;
      ++handoffs;
      pause();
      channels[thread + 1]->publish(lap);
    }
  };
  with_threads(others, pass_on, [&] {
    for (std::uint64_t lap = 1; !last; ++lap) {
      last = !go_on(++handoffs);
      channels.front()->publish(lap);
      channels.back()->await(lap);
      if (handoffs != lap * channels.size()) FAIL() << "the token's data is wrong after lap " << lap;
    }
  });
}

class Ring : public testing::TestWithParam<Way> {};
INSTANTIATE_TEST_SUITE_P(, Ring, testing::ValuesIn(kWays), testing::PrintToStringParamName());

TEST_P(Ring, TokenIsNeverLost) {
  for (const Setting& setting : kSettings) {
    if (setting.in_region) continue;
    run_in_turmoil(setting, [&] {
      go_round(GetParam(), setting.threads, [](std::uint64_t) { return another_round(); }, dawdle);
    });
  }
}

// The ways share $LATCHKEY_HANDOFFS between them.
TEST_P(Ring, Soak) {
  const char* total = std::getenv("LATCHKEY_HANDOFFS");
  if (total == nullptr) GTEST_SKIP() << "LATCHKEY_HANDOFFS is not set";
  const std::uint64_t share = std::stoull(total) / kWays.size() + 1;
  const auto go_on = [share](std::uint64_t handoffs) {
    if (handoffs % 1024 == 1) feed_watchdog();
    return handoffs < share;
  };
  go_round(GetParam(), 1, go_on, [] { random_below(16) == 0 ? dawdle() : void(); });
}

#ifdef LATCHKEY_THREAD_SANITIZER
// The library must not make ThreadSanitizer see an order that is not there.
TEST_P(Ring, WriteAfterThePublishIsStillReportedAsARace) {
  const auto race = [] {
    const auto channel = make_channel(GetParam());
    volatile std::uint64_t data = 0;   // A whole word: the sanitizer keeps few accesses for each.
    std::atomic<bool> written{false};  // Relaxed, so it orders the two accesses in time alone.
    const auto read = [&](unsigned) {
      channel->await(1);
      while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
      std::ignore = +data;
    };
    with_threads(1, read, [&] {
      channel->publish(1);
      data = 1;
      written.store(true, std::memory_order_relaxed);
    });
    std::exit(0);
  };
  EXPECT_DEATH(race(), "data race");
}
#endif

}  // namespace
}  // namespace latchkey::test
