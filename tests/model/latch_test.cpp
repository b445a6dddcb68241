#include "parts.hpp"

namespace latchkey::model {
namespace {

TEST(Latch, HandsOverData) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    Plain<int> data = 0;
    run({[&] {
           if (maybe()) allow_early_wake();
           latch.wait(), require(data == 1);
         },
         [&] { data = 1, latch.set(); }});
  });
}

TEST(Latch, AfterAResetTheOwnerSeesTheWorkOrASetLatch) {
  check(within(2), [] {
    Process process;
    Latch latch;
    Atomic<int> work;
    if (maybe()) latch.set();
    const auto add_work = [&] { work.fetch_add(1, std::memory_order_relaxed), latch.set(); };
    run({[&] {
           while (latch.reset(), work.load(std::memory_order_relaxed) < 2) latch.wait();
         },
         add_work, add_work});
  });
}

TEST(Latch, AResetByAnotherThreadLosesNoLaterSet) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    run({[&] { latch.wait(); }, [&] { latch.set(), latch.reset(), latch.set(); }});
  });
}

TEST(Latch, MayBeDestroyedAsSoonAsItIsSeenSet) {
  check(within(2), [] {
    Process process;
    std::optional<Latch> latch(std::in_place);
    Latch next;
    run({[&] {
           if (maybe()) allow_early_wake();
           latch->wait();
           latch.reset();
           next.wait();  // In the same slot, which the first set() may still be about to wake.
         },
         [&] { latch->set(); }, [&] { next.set(); }});
  });
}

TEST(Latch, ATimeoutRacesASet) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    Plain<int> data = 0;
    run({[&] {
           if (!latch.wait_for(kBriefly)) latch.wait();
           require(data == 1);
         },
         [&] { data = 1, latch.set(); }});
  });
}

TEST(Latch, AStopRacesASet) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    StopSource stop;
    const bool sets = maybe();
    run({[&] { require(latch.wait(stop.get_token()) == sets); },
         [&] {
           if (sets) latch.set();
           stop.request_stop();
         }});
  });
}

TEST(Latch, PassesFromOneWaitingThreadToAnother) {
  check(within(2), [] {
    Process process;
    Latch latch;
    Latch handed_over;
    run({[&] { std::ignore = latch.wait_for(kBriefly), handed_over.set(); },
         [&] { handed_over.wait(), latch.wait(); }, [&] { latch.set(); }});
  });
}

TEST(Latch, RefusesASecondWaitingThreadThatOnceHadTheFirstOnesSlot) {
  check(kEverySchedule, [] {
    Process process({.slots = 2, .fresh = true});
    Latch latch;
    run({[] {}, [&] { std::ignore = latch.wait_for(kBriefly); }});
    run({[&] { latch.wait(); },
         [&] {
           await_sleep(1);
           try {
             latch.wait();
           } catch (const std::logic_error&) {
             latch.set();
           }
         }});
  });
}

TEST(Latch, PingPong) {
  check(within(2), [] {
    Process process;
    Latch ping;
    Latch pong;
    Plain<int> ball = 0;
    run({[&] {
           for (int round = 0; round < 2; ++round) ball = ball + 1, ping.set(), pong.wait(), pong.reset();
         },
         [&] {
           for (int round = 0; round < 2; ++round) ping.wait(), ping.reset(), ball = ball + 1, pong.set();
         }});
    require(ball == 4);
  });
}

TEST(Latch, ASignalHandlerSetsItOnTheWaitingThread) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    run({[&] { interrupted_by([&] { latch.set(); }, [&] { latch.wait(); }); }});
  });
}

}  // namespace
}  // namespace latchkey::model
