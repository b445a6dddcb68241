// Slots and their notes.
#include "parts.hpp"

namespace latchkey::model {
namespace {

TEST(Slots, EachHasOneOwnerAtATime) {
  check(within(2), [] {
    Process process({.slots = 4, .fresh = true});
    std::array<Plain<int>, 4> uses{};
    const auto use = [&] {
      const Waiter waiter(process.table(), {WaitKind::latch});
      uses.at(waiter.index()) = uses.at(waiter.index()) + 1;
    };
    run({use, use, use});
  });
}

TEST(Slots, OneIsUsedAgainByAnotherThreadOnAnotherObject) {
  check(within(2), [] {
    Process process({.slots = 2, .fresh = true});
    ConditionVariable cv;
    Watermark mark;
    Flag done;
    Ghost<unsigned> returned;
    run({[&] {
           allow_early_wake();
           cv.wait(done.predicate()), ++returned.edit();
         },
         [&] { await_count(returned), require(mark.wait(1)); },
         [&] { done.raise(), cv.notify_one(), mark.advance(1); }});
  });
}

TEST(Slots, AWaiterThatSeesItselfUnlinkedMayQueueElsewhere) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable first;
    ConditionVariable second;
    Flag done;
    warm(second);  // A heavy fence would order everything.
    run({[&] { first.wait_for(kBriefly, done.predicate()), warm(second); },
         [&] { done.raise(), first.notify_all(); }});
  });
}

TEST(WaitNote, AReaderSeesOneWaitsFactsOrNone) {
  check(kEverySchedule, [] {
    Process process({.slots = 1, .notes = true});
    run({[&] {
           for (std::uint64_t target = 1; target <= 2; ++target) {
             const auto kind = target == 1 ? WaitKind::watermark : WaitKind::peer;
             const Waiter waiter(process.table(), {.kind = kind, .target = target});
           }
         },
         [&] {
           const auto facts = process.table().notes[0].read();
           require(!facts || facts->target == (facts->kind == WaitKind::watermark ? 1 : 2));
           require(!facts || facts->thread == 2);
         }});
  });
}

}  // namespace
}  // namespace latchkey::model
