#include "locks.hpp"

namespace latchkey::model::locks {
namespace {

using Pages = Counter<SharedMutex>;
constexpr TableOptions kWithRecords{.holds = kThreads - 1};

// Has the next read counted, recorded or unfenced. A new thread's first is fenced all the same.
void any_reading(Pages& pages) {
  for (unsigned reads = choose(3); reads > 0; --reads) pages.read();
}

// A thread that has read before has a record.
void have_record() { detail::ReaderRecord<Platform>::find_or_claim(); }

TEST(SharedMutex, AReaderAndAWriterExcludeEachOther) {
  check(within(3), [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    any_reading(p);
    run({[&] { have_record(), p.read(); }, p.adding()});
    require(p.lock.try_lock());
  });
}

TEST(SharedMutex, ReadersChangeTheirWayBesideAWriter) {
  check(within(1), [] {
    Process process(kWithRecords);
    Pages p;
    run({[&] { p.read(), p.read(), p.read(), p.read(); }, [&] { p.add(), p.add(); }});
  });
}

TEST(SharedMutex, AWriterIsOrderedAfterAReaderThatHasGoneOnToAnotherLock) {
  check(within(2), [] {
    Process process(kWithRecords);
    Pages p;
    Pages other;
    p.read(), other.read();
    if (maybe()) other.read();
    run({[&] { p.read(), other.read(); }, p.adding()});
  });
}

TEST(SharedMutex, AnUnfencedReaderIsOrderedAfterTheLastWriter) {
  check(within(1), [] {
    Process process(kWithRecords);
    Pages p;
    run({[&] { p.add(), p.read(), p.read(); }, [&] { have_record(), p.read(); }});
  });
}

TEST(SharedMutex, TwoReadersAndAWriter) {
  check(kLongRace, [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    any_reading(p);
    run({p.reading(), p.reading(), p.adding()});
    require(p.lock.try_lock());
  });
}

TEST(SharedMutex, TwoWritersAndAReader) {
  check(kLongRace, [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    any_reading(p);
    run({p.adding(), p.adding(), p.reading()});
    require(p.lock.try_lock_shared());
  });
}

TEST(SharedMutex, SleepingReadersHoldItTogether) {
  check(kLongRace, [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    Ghost<unsigned> inside;
    const auto meet = [&] {
      p.lock.lock_shared(), ++inside.edit(), await_count(inside, 2), p.read_and_unlock();
    };
    p.lock.lock();
    run({meet, meet, [&] { p.add_and_unlock(); }});
  });
}

TEST(SharedMutex, AWaitingWriterHoldsBackNewReadersWhoComeBeforeTheNextWriter) {
  check(only_at_random(2000), [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    Ghost<unsigned> reading;
    run({[&] { p.lock.lock_shared(), reading = 1, await_sleep(4), p.read_and_unlock(); },
         [&] { await_count(reading), p.add(); },
         [&] { await_sleep(2), p.lock.lock_shared(), require(p.value == 1), p.lock.unlock_shared(); },
         [&] { await_sleep(3), p.add(); }});
  });
}

TEST(SharedMutex, AWriterThatGivesUpLetsTheReadersBehindItIn) {
  check(within(1), [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    any_reading(p);
    p.lock.lock_shared();
    run({[&] { require(!p.lock.try_lock_for(kBriefly)); }, p.reading()});
    require(!p.lock.try_lock());
    p.lock.unlock_shared();
    require(p.lock.try_lock());
  });
}

TEST(SharedMutex, AReaderThatGivesUpIsNotCounted) {
  check(kLongRace, [] {
    Process process(kWithRecords);
    either_fairness();
    Pages p;
    p.lock.lock();
    run({[&] { p.read_if(p.lock.try_lock_shared_for(kBriefly)); }, p.adding(), [&] { p.add_and_unlock(); }});
    require(p.lock.try_lock());
  });
}

TEST(SharedMutex, NoWriterComesBetweenAnUpgradeAndADowngrade) {
  check(within(1), [] {
    Process process(kWithRecords);
    std::optional<Region> region;
    if (maybe()) region.emplace(kWithRecords), allow_time(1ms);
    Pages p;
    any_reading(p);
    const auto change = [&] {
      p.lock.lock_shared();
      int seen = p.value;
      if (p.lock.try_upgrade()) p.value = ++seen, p.lock.downgrade();
      require(p.value == seen), p.lock.unlock_shared();
    };
    run({change, maybe() ? std::function<void()>(change) : p.adding()});
    require(p.lock.try_lock());
  });
}

TEST(SharedMutex, MayBeDestroyedByItsNextOwner) {
  check(within(3), [] {
    Process process(kWithRecords);
    std::optional<Pages> p(std::in_place);
    any_reading(*p);
    SharedMutex& lock = p->lock;
    Ghost<unsigned> reading;
    run({[&] { lock.lock_shared(), reading = 1, lock.unlock_shared(); },
         [&] { await_count(reading), p->add(), p.reset(); }});
  });
}

TEST(SharedMutex, NeedsNoSecondLookInARegionWhileItsHoldsAreFenced) {
  check(within(3), [] {
    Ledger<SharedMutex> ledger(/*holds=*/1);
    allow_time(0s);
    either_fairness();
    run({[&] { ledger.transfer(); }, [&] { ledger.audit(); }});
  });
}

TEST(SharedMutex, ARecordedReaderAndAWriterExcludeEachOtherInARegion) {
  check(within(3), [] {
    Ledger<SharedMutex> ledger(/*holds=*/2);
    allow_time(1ms);
    ledger.audit();
    const bool needs_a_new_hold = maybe();
    SharedMutex other;
    if (needs_a_new_hold) other.lock_shared();
    run({[&] { ledger.transfer(); }, [&] { ledger.audit(); }});
  });
}

TEST(SharedMutex, SurvivesAWritersDeathAtEveryStep) {
  check(at_random(3000), [] {
    Ledger<SharedMutex> ledger(/*holds=*/2);
    allow_slow_holders();
    either_fairness();
    if (maybe()) ledger.audit();
    const auto transfer = [&] { ledger.transfer(); };
    ledger.a_writer_dies = true;
    run({[&] { dying(transfer); }, transfer, [&] { ledger.audit(); }});
    ledger.require_free();
  });
}

TEST(SharedMutex, SurvivesAReadersDeathAtEveryStepAndIsNotMarked) {
  check(only_at_random(5000), [] {
    Ledger<SharedMutex> ledger(/*holds=*/2);
    allow_slow_holders();
    either_fairness();
    if (maybe()) ledger.audit();
    const auto audit = [&] { ledger.audit(); };
    run({[&] { dying(audit); }, [&] { ledger.lock.lock(), ledger.debits = 0, ledger.lock.unlock(); }, audit});
    ledger.require_free();
  });
}

TEST(SharedMutex, AWriterThatDiesWaitingForAReaderLeavesNoMark) {
  check(kEverySchedule, [] {
    Ledger<SharedMutex> ledger(/*holds=*/2);
    ledger.lock.lock_shared();
    run({[&] { dying([&] { ledger.lock.lock(); }, Death::asleep); }, [&] { ledger.audit(); }});
  });
}

TEST(SharedMutex, ADeadReadersHoldGoesToAnotherLock) {
  check(within(2), [] {
    Ledger<SharedMutex> ledger(/*holds=*/1);
    SharedMutex other;
    run({[&] { ledger.lock.lock_shared(), require(ledger.debits >= 0), dying([] {}); },
         [&] { ledger.region.await_death(1), other.lock_shared(), other.unlock_shared(); },
         [&] { ledger.transfer(); }});
  });
}

}  // namespace
}  // namespace latchkey::model::locks
