// Slots, their notes, and WakeFds.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/detail/queue/wake_fd_lease.hpp>
#include <latchkey/detail/util/set_once.hpp>

namespace latchkey::model {
namespace {

TEST(Slots, EachHasOneOwnerAtATime) {
  check(within(1), [] {
    Process process({.slots = 4, .fresh = true});
    std::array<Plain<int>, 4> uses{};
    const auto use = [&] {
      const Waiter waiter(process.table());
      uses.at(waiter.index()) = uses.at(waiter.index()) + 1;
    };
    run({use, use, use});
  });
}

TEST(Slots, ARegionWithRoomForAllRefusesNone) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Region region({.slots = 2});
    const auto use = [&](detail::SlotIndex first_guess) {
      process.last_slot() = first_guess;
      const Waiter waiter(region.table());
    };
    // The first thread can be in each slot just as the second looks at it.
    run({[&] {
           for (detail::SlotIndex turn = 0; turn < 4; ++turn) use(turn % 2);
         },
         [&] {
           try {
             use(0);
           } catch (const std::system_error&) {
             require(false);
           }
         }});
  });
}

TEST(Slots, OneIsUsedAgainByAnotherThreadOnAnotherObject) {
  check(within(1), [] {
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
  check(kEveryScheduleIfDeep, [] {
    Process process;
    ConditionVariable first;
    ConditionVariable second;
    Flag done;
    run({[&] { std::ignore = first.wait_for(kBriefly, done.predicate()), queue_and_leave(second); },
         [&] { done.raise(), first.notify_all(); }});
  });
}

TEST(WaitNote, AReaderSeesOneWaitsFactsOrNone) {
  check(kEverySchedule, [] {
    Process process({.slots = 1, .notes = true});
    run({[&] {
           for (std::uint64_t target = 1; target <= 2; ++target) {
             const auto kind = target == 1 ? WaitKind::watermark : WaitKind::peer;
             Waiter(process.table()).write_note({.kind = kind, .target = target});
           }
         },
         [&] {
           const auto facts = process.table().notes[0].read();
           require(!facts || facts->subject.target == (facts->subject.kind == WaitKind::watermark ? 1 : 2));
           require(!facts || facts->thread == 2);
         }});
  });
}

TEST(WaitNote, IsNeverTakenForThatOfTheSlotsNextOwner) {
  check(kEverySchedule, [] {
    Process process;
    Region region({.slots = 1, .notes = true});
    Flag left;
    const auto wait = [&] {
      Waiter(region.table()).write_note({.kind = WaitKind::watermark, .target = region.table().self});
    };
    run({[&] { wait(), left.raise(); },
         [&] {
           if (left.raised()) wait();
         },
         [&] {
           const auto noted = region.table().noted_at(0);
           require(!noted || noted->facts.subject.target == noted->owner);
         }});
  });
}

TEST(WakeFds, EachHasOneBorrowerAtATimeAndComesBackFromTheDead) {
  check(kEverySchedule, [] {
    using Lease = detail::WakeFdLease<Platform>;
    Process process;
    Region region;
    Lease::Borrower borrower;
    Plain<int> uses = 0;
    const auto use = [&] {
      const auto lease = Lease::try_take(region.table(), borrower);
      if (lease) uses = uses + 1;
    };
    run({[&] { dying(use); }, use, use});
    require(Lease::try_take(region.table(), borrower).has_value());
  });
}

TEST(SetOnce, AllAgreeOnOneThingAndSeeItWhole) {
  check(kEverySchedule, [] {
    detail::SetOnce<Platform, unsigned> chosen;
    std::array<Plain<bool>, kThreads> made{};
    const auto use = [&] {
      unsigned maker = chosen.get();
      if (maker == 0) made[this_thread()] = true, maker = chosen.offer(this_thread());
      require(made[maker] && maker == chosen.get());
    };
    run({use, use, use});
  });
}

}  // namespace
}  // namespace latchkey::model
