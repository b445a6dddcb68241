// A waker leaves a crowd to the first thread that it wakes.
#include "parts.hpp"

#include <latchkey/wait_any.hpp>

namespace latchkey::model {
namespace {

// Three threads queue in turn, so the third heads the chain and the second is the one that it relays to.
struct Crowd {
  void run_with(
      const std::function<void()>& second, const std::function<void()>& third,
      const std::function<void()>& before = [] {}) {
    run({[&] { wait(); }, [&] { await_sleep(1), second(), ++second_returned.edit(); },
         [&] { await_sleep(2), third(); }, [&] { await_sleep(3), before(), done.raise(), cv.notify_all(); }});
  }

  void wait() { cv.wait(done.predicate()); }

  Process process;
  ConditionVariable cv;
  Flag done;
  Ghost<unsigned> second_returned;
};

TEST(Relay, ReachesEveryoneWhoeverWakesByItself) {
  check(within(0), [] {
    Crowd crowd;
    Latch next;
    const auto restless = [&] {
      if (maybe()) return crowd.wait();
      std::ignore = crowd.cv.wait_for(kBriefly, crowd.done.predicate());
      if (this_thread() == 2) std::ignore = next.wait_for(kBriefly);  // In the same slot.
    };
    crowd.run_with(restless, restless);
  });
}

TEST(Relay, IsNotLeftToAThreadThatIsInASignalHandler) {
  check(within(0), [] {
    Crowd crowd;
    Ghost<unsigned> in_handler;
    const auto handler = [&] {
      const bool is_parked = sleeps[3].get() != 0;
      ++in_handler.edit();
      if (is_parked) await_count(crowd.second_returned);
    };
    crowd.run_with([&] { crowd.wait(); }, [&] { interrupted_by(handler, [&] { crowd.wait(); }); },
                   [&] { await_count(in_handler); });
  });
}

TEST(Relay, IsNeitherLeftToNorAwaitedByAThreadOfUnusualPriority) {
  check(within(0), [] {
    Crowd crowd;
    const unsigned unusual = maybe() ? 2 : 3;
    Platform::unusual_priorities = 1U << unusual;
    const auto third = [&] {
      after_futex_wait[this_thread()] = [&] { await_count(crowd.second_returned); };
      crowd.wait();
    };
    crowd.run_with([&] { crowd.wait(); }, third);
  });
}

TEST(Relay, ThatIsStoppedDoesNotKeepAWaiterFromItsOtherSources) {
  check(within(1), [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    Latch latch;
    Ghost<unsigned> returned;
    run({[&] { wait_any<Platform>(cv.when(done.predicate()), latch), ++returned.edit(); },
         [&] { await_sleep(1), allow_slow_holders(), stopped_until(returned, [&] { cv.notify_all(); }); },
         [&] { await_sleep(1), latch.set(); }});
  });
}

}  // namespace
}  // namespace latchkey::model
