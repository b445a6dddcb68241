#include "parts.hpp"

namespace latchkey::model {
namespace {

void advance_either(Watermark& mark, std::uint64_t position) {
  maybe() ? mark.advance(position) : mark.advance_exclusive(position);
}

TEST(Watermark, AnAdvanceIsNeverLostAndHandsOverData) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Watermark mark;
    Plain<int> data = 0;
    any_fence_state(mark);
    run({[&] {
           if (maybe()) allow_early_wake();
           require(mark.wait(5) && data == 1);
         },
         [&] { data = 1, advance_either(mark, 5); }});
  });
}

TEST(Watermark, RaisesItsThresholdDuringAWait) {
  check(Search{2, INT_MAX}, [] {
    Process process;
    Watermark mark;
    any_fence_state(mark);
    run({[&] { require(mark.wait(4)); },
         [&] {
           for (std::uint64_t position = 2; position <= 4; ++position) mark.advance_exclusive(position);
         }});
  });
}

TEST(Watermark, AFollowerKeepsUp) {
  check(within(3), [] {
    Process process;
    Watermark mark;
    run({[&] { require(mark.wait(1) && mark.wait(2)); },
         [&] { mark.advance_exclusive(1), mark.advance_exclusive(2); }});
  });
}

TEST(Watermark, ALowerTargetComesLater) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    unfence(mark);
    run({[&] { require(mark.wait(9)); }, [&] { require(mark.wait(5)), mark.advance(9); },
         [&] { mark.advance(5); }});
  });
}

TEST(Watermark, ATargetComesWhileTheThresholdIsRaised) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    require(!mark.wait_for(kBriefly, 1));
    run({[&] { require(mark.wait(9)); }, [&] { await_sleep(1), require(mark.wait(3)), mark.advance(9); },
         [&] {
           await_sleep(1);
           for (std::uint64_t position = 1; position <= 3; ++position) mark.advance(position);
         }});
  });
}

TEST(Watermark, TwoWritersKeepTheMaximum) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    any_fence_state(mark);
    const std::uint64_t target = maybe() ? 3 : 5;
    run({[&] { require(mark.wait(target)); }, [&] { mark.advance(3); }, [&] { mark.advance(5); }});
    require(mark.value() == 5);
  });
}

TEST(Watermark, WakesOnlyThoseWhoseTargetIsReached) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    run({[&] { require(mark.wait(9) && sleeps[1].get() == 1); },
         [&] { require(mark.wait(5)), mark.advance(9); },
         [&] { await_sleep(1), mark.advance(4), mark.advance(8); }});
  });
}

TEST(Watermark, BelowEveryTargetItReturnsToTheFastPath) {
  check(kEverySchedule, [] {
    Process process;
    Watermark mark;
    std::uint64_t position = 0;
    const auto cost = [&] {
      const unsigned before = steps_taken();
      mark.advance_exclusive(++position);
      return steps_taken() - before;
    };
    cost();
    const unsigned fast = cost();
    require(!mark.wait_for(kBriefly, 3));
    run({[&] { require(mark.wait(100)); },
         [&] {
           await_sleep(1);
           for (int i = 0; i <= Platform::kIdleNotifies; ++i) require(cost() > fast);
           require(cost() == fast);
           mark.advance(100);
         }});
  });
}

TEST(Watermark, ClosingEndsAWaitAfterTheLastAdvance) {
  check(within(2), [] {
    Process process;
    Watermark mark;
    Plain<int> data = 0;
    any_fence_state(mark);
    const std::uint64_t target = maybe() ? 3 : 9;
    run({[&] { require(mark.wait(target) == (target == 3) && data == 1 && mark.value() == 3); },
         [&] { data = 1, mark.advance(3), mark.close(); }});
  });
}

TEST(Watermark, ClosingRacesAnAdvance) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    run({[&] { require(!mark.wait(9)); }, [&] { advance_either(mark, 3); }, [&] { mark.close(); }});
  });
}

TEST(Watermark, NeverShrinksWhenWritersTakeTurns) {
  check(kEverySchedule, [] {
    Process process;
    Watermark mark;
    Mutex turn;
    const auto write = [&](std::uint64_t position) {
      const std::scoped_lock lock(turn);
      advance_either(mark, position);
    };
    run({[&] { write(3); }, [&] { write(5); }, [&] { write(4); }});
    require(mark.value() == 5);
  });
}

TEST(Watermark, ATimeoutLeavesTheOthersQueued) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    const std::uint64_t target = 4 + choose(3);
    run({[&] { std::ignore = mark.wait_for(kBriefly, target); }, [&] { require(mark.wait(5)); },
         [&] { mark.advance(5); }});
  });
}

TEST(Watermark, AStopRacesAnAdvance) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Watermark mark;
    StopSource stop;
    const std::uint64_t position = 4 + choose(2);
    run({[&] { require(mark.wait(stop.get_token(), 5) == (position == 5)); },
         [&] { mark.advance(position), stop.request_stop(); }});
  });
}

TEST(Watermark, ThreeTargetsAreReachedInTurn) {
  check(within(0), [] {
    Process process;
    Watermark mark;
    const auto relay = [&](std::uint64_t target) { require(mark.wait(target)), mark.advance(target + 1); };
    run({[&] { relay(2); }, [&] { relay(3); }, [&] { relay(1); }, [&] { mark.advance(1); }});
  });
}

TEST(Watermark, ASignalHandlerAdvancesOrClosesOnTheWaitingThread) {
  check(kEverySchedule, [] {
    Process process;
    Watermark mark;
    any_fence_state(mark);
    const bool closes = maybe();
    run({[&] {
      interrupted_by([&] { closes ? mark.close() : mark.advance(5); },
                     [&] { require(mark.wait(5) != closes); });
    }});
  });
}

TEST(Watermark, ASignalHandlerAdvancesInsideAnAdvance) {
  check(within(1), [] {
    Process process;
    Watermark mark;
    any_fence_state(mark);
    run({[&] { require(mark.wait(5)); },
         [&] { interrupted_by([&] { mark.advance(5); }, [&] { mark.advance(3); }); }});
  });
}

TEST(Watermark, LooksAgainSoonWhereTheHeavyFenceIsRefused) {
  check(kEverySchedule, [] {
    Process process;
    Watermark mark;
    unfence(mark);
    if (maybe()) require(!mark.wait_for(kBriefly, 9));  // It worked at first.
    Platform::refuses_heavy_fence = true;
    allow_time(200us);
    run({[&] { require(mark.wait(5)); }, [&] { maybe() ? mark.advance(5) : mark.advance(9); }});
  });
}

}  // namespace
}  // namespace latchkey::model
