// Channel, with timeouts, close() and a death at every step.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/channel.hpp>
#include <latchkey/wait_any.hpp>

namespace latchkey::model::channels {

// A number. Inside the Channel it lies in two plain halves, so that a race or a tear shows.
class Item {
 public:
  struct Halves {
    Plain<int> first;
    Plain<int> second;
  };
  struct Memory {
    std::uintptr_t channel;
    std::size_t size;
    std::array<Halves, 8> cells{};
  };
  static inline Memory* memory;

  Item(int number) noexcept {
    if (Halves* halves = in_cell()) {
      halves->first = number;
      halves->second = number;
    } else {
      number_ = number;
    }
  }
  Item(Item&& other) noexcept : Item(other.number()) {}

  [[nodiscard]] int number() const noexcept {
    const Halves* halves = in_cell();
    if (halves != nullptr) require(halves->first == halves->second);
    return halves != nullptr ? int{halves->first} : number_;
  }

 private:
  // Each cell is larger than its word.
  [[nodiscard]] Halves* in_cell() const noexcept {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(this) - memory->channel;
    if (offset >= memory->size) return nullptr;
    return &memory->cells[offset / sizeof(Atomic<std::uint64_t>) % memory->cells.size()];
  }

  int number_ = 0;
};

}  // namespace latchkey::model::channels

template <>
inline constexpr bool latchkey::detail::kFitsRegion<latchkey::model::channels::Item> = true;

namespace latchkey::model::channels {
namespace {

template <std::size_t kCapacity>
class Numbers : public BasicChannel<Platform, Item, kCapacity> {
 public:
  Numbers() { Item::memory = &memory_; }

  void put(int number) { require(this->send(number)); }
  // Zero stands for no item.
  int take() { return number_in(this->receive()); }
  int try_take() { return number_in(this->try_receive()); }
  static int number_in(const std::optional<Item>& item) { return item ? item->number() : 0; }

  // It is empty, and exactly its capacity goes through it in order.
  void require_whole() {
    require(try_take() == 0 && this->size() == 0);
    for (int n = 1; n <= int{kCapacity}; ++n) require(this->try_send(n) == SendStatus::sent);
    require(this->try_send(9) == SendStatus::full);
    for (int n = 1; n <= int{kCapacity}; ++n) require(try_take() == n);
  }

 private:
  Item::Memory memory_{reinterpret_cast<std::uintptr_t>(this),
                       sizeof(BasicChannel<Platform, Item, kCapacity>)};
};

// Becomes the number 1, but calls a function first. A send converts it while it holds a cell.
struct Slow {
  operator Item() const noexcept { return meanwhile(), 1; }
  std::function<void()> meanwhile;
};

// What the threads have received.
class Takings {
 public:
  void add(int number) { numbers_.edit() += number == 0 ? 0 : 1 << 2 * number; }
  [[nodiscard]] bool are(std::initializer_list<int> numbers) const {
    Takings expected;
    for (const int number : numbers) expected.add(number);
    return numbers_.get() == expected.numbers_.get();
  }

 private:
  Ghost<int> numbers_;  // Two bits count each.
};

TEST(Channel, HandsOverItemsInOrder) {
  check(within(1), [] {
    Process process;
    Numbers<1> c;
    run({[&] { c.put(1), c.put(2); }, [&] { require(c.take() == 1), require(c.take() == 2); }});
  });
}

TEST(Channel, SendersThatRaceFindRoomAndKeepTheirOrder) {
  check(within(2), [] {
    Process process;
    Numbers<3> c;
    const auto try_put = [&](int number) { require(c.try_send(number) == SendStatus::sent); };
    run({[&] { try_put(1), try_put(2); }, [&] { try_put(3); }});
    require(c.size() == 3);
    const std::array got{c.try_take(), c.try_take(), c.try_take()};
    require(got == std::array{1, 2, 3} || got == std::array{1, 3, 2} || got == std::array{3, 1, 2});
    c.require_whole();
  });
}

// A cursor that is a lap ahead of what a thread has seen of the cells must not make it pass an item.
TEST(Channel, AReceiverThatComesLatePassesNoItem) {
  check(at_random(3000), [] {
    Process process;
    Numbers<1> c;
    Takings got;
    const auto pass = [&](int number) {
      if (c.try_send(number) != SendStatus::sent) return got.add(number);
      got.add(c.try_take());
    };
    run({[&] { pass(1), pass(2); }, [&] { got.add(c.try_take()); }, [&] { pass(3); }});
    got.add(c.try_take());
    require(got.are({1, 2, 3}));
    c.require_whole();
  });
}

TEST(Channel, ItemsThatAreFilledOutOfOrderWakeAReceiverEach) {
  check(only_at_random(4000), [] {
    Process process;
    Numbers<2> c;
    Takings got;
    run({[&] { got.add(c.take()); }, [&] { await_sleep(1), got.add(c.take()); },
         [&] { await_sleep(2), c.put(1); }, [&] { await_sleep(2), c.put(2); }});
    require(got.are({1, 2}));
  });
}

TEST(Channel, CellsThatAreEmptiedOutOfOrderWakeASenderEach) {
  check(only_at_random(4000), [] {
    Process process;
    Numbers<2> c;
    Takings got;
    c.put(1), c.put(2);
    const auto take = [&] { await_sleep(2), got.add(c.try_take()); };
    run({[&] { c.put(3); }, [&] { await_sleep(1), c.put(4); }, take, take});
    got.add(c.try_take()), got.add(c.try_take());
    require(got.are({1, 2, 3, 4}));
  });
}

// The first sender is late to count the cells behind its own, and by then a receiver has taken one of them.
TEST(Channel, ALateSenderWakesForItemsBeyondOneThatHasGone) {
  check(kEverySchedule, [] {
    Process process({.slots = 5});
    Numbers<4> c;
    const auto source = [&] { return detail::ChannelAccess::receiving(c); };
    std::array sources{source(), source()};
    std::array ops{detail::WaitOp(Waiter(process.table())), detail::WaitOp(Waiter(process.table()))};
    // Takes an item for each op that has been woken, as an event loop would.
    unsigned taken = 0;
    const auto serve = [&] {
      for (unsigned i = 0; i < ops.size(); ++i) {
        if (sources[i].result() || ops[i].pending()) continue;
        const auto complete = [&](bool /*woken*/) { return sources[i].try_complete(); };
        if (ops[i].resume(complete) || (ops[i].start(sources[i]) && ops[i].resume(complete))) ++taken;
      }
    };
    serve();
    const auto barge = [&] { taken += c.try_take() != 0 ? 1 : 0; };
    const Slow first{[&] { c.put(2), c.put(3), c.put(4), serve(); }};
    run({[&] { interrupted_by([&] { barge(), barge(); }, [&] { c.send(first); }); }});
    serve();
    require(sources[0].result() && sources[1].result() && taken + c.size() == 4);
  });
}

TEST(Channel, OneItemWakesOneReceiver) {
  check(within(3), [] {
    Process process;
    Numbers<2> c;
    Ghost<unsigned> served;
    run({[&] { require(c.take() == 1), ++served.edit(); },
         [&] { await_sleep(1), require(c.take() == 0 && sleeps[2].get() == 1); },
         [&] { await_sleep(2), c.put(1), await_count(served), c.close(); }});
  });
}

TEST(Channel, AnItemWhoseSendReturnedTrueComesBeforeClosed) {
  check(within(1), [] {
    Process process;
    Numbers<1> c;
    Ghost<bool> sent;
    Ghost<int> got;
    run({[&] { sent.edit() = c.send(1); }, [&] { c.close(); }, [&] { got.edit() = c.take(); }});
    require(got.get() == (sent.get() ? 1 : 0) && c.drained() && c.size() == 0);
  });
}

TEST(Channel, CloseShowsWhatCameBeforeIt) {
  check(kEverySchedule, [] {
    Process process;
    Numbers<1> c;
    Plain<int> data = 0;
    run({[&] { data = 1, c.close(); }, [&] { require(c.take() == 0 && data == 1); }});
  });
}

TEST(Channel, ASendThatOutlastsCloseWakesEveryReceiver) {
  check(only_at_random(1000), [] {
    Process process;
    Numbers<1> c;
    Takings got;
    const Slow item{[&] { c.close(), await_count(sleeps[1], 2), await_count(sleeps[2], 2); }};
    run({[&] { got.add(c.take()); }, [&] { await_sleep(1), got.add(c.take()); },
         [&] { await_sleep(2), require(c.send(item)); }});
    require(got.are({1}));
  });
}

TEST(Channel, ASendThatRacesCloseLeavesNoReceiverAsleep) {
  check(at_random(3000), [] {
    Process process;
    Numbers<1> c;
    Takings got;
    Ghost<bool> sent;
    run({[&] { got.add(c.take()); }, [&] { await_sleep(1), got.add(c.take()); },
         [&] { await_sleep(2), sent.edit() = c.send(1); }, [&] { await_sleep(2), c.close(); }});
    require(sent.get() ? got.are({1}) : got.are({}));
  });
}

TEST(Channel, CloseWakesEverySender) {
  check(within(2), [] {
    Process process;
    Numbers<1> c;
    c.put(1);
    run({[&] { require(!c.send(2)); }, [&] { require(!c.send(3)); }, [&] { c.close(); }});
    require(c.take() == 1 && c.drained());
  });
}

TEST(Channel, CloseIsSafeInASignalHandler) {
  check(kEverySchedule, [] {
    Process process;
    Numbers<1> c;
    bool sent = false;
    int got = 0;
    run({[&] { interrupted_by([&] { c.close(); }, [&] { sent = c.send(1), got = c.take() + c.take(); }); }});
    require(got == (sent ? 1 : 0));
  });
}

TEST(Channel, AReceiverThatGivesUpTakesNothingAndPassesItsWakeOn) {
  check(at_random(3000), [] {
    Process process;
    Numbers<2> c;
    StopSource stop;
    const bool stops = maybe();
    const auto give_up = [&] {
      const auto item = stops ? c.receive(stop.get_token()) : c.receive_for(kBriefly);
      if (item) c.put(item->number());
    };
    run({give_up, [&] { require(c.take() == 1); }, [&] { await_sleep(2), c.put(1), stop.request_stop(); }});
    require(c.size() == 0);
  });
}

// As when a suspended coroutine is destroyed: there is no last look.
TEST(Channel, AWaitThatIsDroppedPassesItsWakeOn) {
  check(within(1), [] {
    Process process;
    Numbers<1> c;
    auto source = detail::ChannelAccess::receiving(c);
    detail::WaitOp op(Waiter(process.table()));
    op.start(source);
    run({[&] { op.cancel(); }, [&] { require(c.take() == 1); }, [&] { c.put(1); }});
  });
}

TEST(Channel, ASenderThatGivesUpSendsNothingAndPassesItsWakeOn) {
  check(at_random(3000), [] {
    Process process;
    Numbers<1> c;
    c.put(1);
    const auto give_up = [&] {
      if (c.send_for(kBriefly, 2)) require(c.take() == 2);
    };
    run({give_up, [&] { c.put(3); }, [&] { await_sleep(2), require(c.try_take() == 1); }});
    require(c.try_take() == 3 && c.size() == 0);
  });
}

TEST(Channel, ObserversAreWokenAndUseUpNoWake) {
  check(within(2), [] {
    Process process;
    Numbers<2> c;
    auto observer = c.readable();
    detail::WaitOp op(Waiter(process.table()));
    op.start(observer);
    run({[&] { require(c.take() == 1); }, [&] { c.put(1); }});
    require(!op.pending());
  });
}

TEST(Channel, WaitAnySeesRoomItemsAndClose) {
  check(within(1), [] {
    Process process;
    Numbers<1> c;
    c.put(1);
    const auto send = [&] {
      wait_any<Platform>(c.writable());
      require(c.try_send(2) == SendStatus::sent);
      c.close();
    };
    const auto receive = [&] {
      for (const int number : {1, 2, 0}) wait_any<Platform>(c.readable()), require(c.try_take() == number);
    };
    run({send, receive});
  });
}

// Between processes. Thread 1 is the one that dies.

struct Members {
  Members() { allow_time(2s); }
  Process process{{.slots = 0}};
  Region region;
};

TEST(ChannelInRegion, NeedsNoLateSecondLookWhileAllLive) {
  check(within(0), [] {
    Members m;
    allow_time(1ms);
    Numbers<1> c;
    run({[&] { c.put(1), c.put(2); }, [&] { require(c.take() == 1), require(c.take() == 2); }});
  });
}

TEST(ChannelInRegion, ASenderDies) {
  check(within(0), [] {
    Members m;
    Numbers<2> c;
    Ghost<bool> sent;
    Takings got;
    const auto take_two = [&] {
      for (int number = 0; number != 2;) got.add(number = c.take());
    };
    run({[&] { dying([&] { sent.edit() = c.send(1); }); }, [&] { c.put(2); }, take_two});
    got.add(c.try_take());
    require(got.are({1, 2}) || (!sent.get() && got.are({2})));
    c.require_whole();
  });
}

TEST(ChannelInRegion, AReceiverDies) {
  check(within(0), [] {
    Members m;
    Numbers<1> c;
    Takings got;
    c.put(1);
    const auto take_the_rest = [&] {
      m.region.await_death(1);
      for (int number = 0; number != 2;) got.add(number = c.take());
    };
    run({[&] { dying([&] { got.add(c.take()); }); }, [&] { c.put(2); }, take_the_rest});
    require(got.are({1, 2}) || got.are({2}));
    c.require_whole();
  });
}

TEST(ChannelInRegion, SendersAloneWinBackADeadSendersCell) {
  check(within(2), [] {
    Members m;
    Numbers<1> c;
    Ghost<unsigned> sent;
    const auto try_put = [&] {
      m.region.await_death(1);
      if (c.try_send(2) == SendStatus::sent) ++sent.edit();
    };
    run({[&] { dying([&] { c.put(1); }); }, try_put, try_put});
    require(c.try_take() == (sent.get() == 0 ? 1 : 2) && sent.get() <= 1);
    c.require_whole();
  });
}

TEST(ChannelInRegion, WhoeverSkipsACellWakesThoseWhoWaitForIt) {
  check(kEverySchedule, [] {
    Members m;
    Numbers<1> c;
    run({[&] { dying([&] { c.put(1); }); }});
    if (c.size() == 0) return;
    auto room = c.writable();
    auto items = c.readable();
    detail::WaitOp for_room(Waiter(m.region.table()));
    detail::WaitOp for_items(Waiter(m.region.table()));
    for_room.start(room), for_items.start(items);
    if (c.try_take() == 0) require(!for_room.pending() && !for_items.pending());
  });
}

TEST(ChannelInRegion, TheMemberThatSkipsACellDiesToo) {
  check(within(1), [] {
    Members m;
    Numbers<2> c;
    const auto skip = [&] { m.region.await_death(1), dying([&] { std::ignore = c.readable().ready(); }); };
    const auto take_two = [&] {
      while (c.take() != 2) {
      }
    };
    run({[&] { dying([&] { c.put(1); }); }, skip, [&] { m.region.await_death(1), c.put(2), take_two(); }});
    c.require_whole();
  });
}

TEST(ChannelInRegion, ASenderDiesAsItIsClosed) {
  check(within(0), [] {
    Members m;
    Numbers<1> c;
    Ghost<bool> sent;
    Ghost<int> got;
    run({[&] { dying([&] { sent.edit() = c.send(1); }); }, [&] { c.close(); },
         [&] { got.edit() = c.take(); }});
    require((got.get() == 1 || !sent.get()) && c.drained());
  });
}

TEST(ChannelInRegion, ACloserDies) {
  check(within(2), [] {
    Members m;
    Numbers<1> c;
    const auto close_if_open = [&] {
      m.region.await_death(1);
      if (!c.closed()) c.close();
    };
    run({[&] { dying([&] { c.close(); }); }, close_if_open, [&] { require(c.take() == 0); }});
  });
}

TEST(ChannelInRegion, AReceiverThatWaitsForADyingSenderGoesOnSoon) {
  check(within(1), [] {
    Members m;
    Numbers<2> c;
    require(!c.receive_for(kBriefly));  // It stays fenced, which would otherwise bring a second look too.
    const auto follow = [&] {
      const Nanos began = engine::now();
      c.put(2);
      require(c.take() == 1 || engine::now() - began < detail::kMillisecond);
    };
    run({[&] { dying([&] { c.put(1); }); }, follow});
  });
}

TEST(ChannelInRegion, AStoppedSenderDelaysNoTimeout) {
  check(within(1), [] {
    Members m;
    allow_slow_holders();
    Numbers<2> c;
    Ghost<unsigned> resumed;
    Takings got;
    const auto time_out = [&] {
      got.add(c.number_in(c.receive_for(kBriefly)));
      ++resumed.edit();
    };
    run({[&] { stopped_until(resumed, [&] { c.put(1); }); }, time_out});
    got.add(c.try_take());
    require(got.are({1}));
  });
}

}  // namespace
}  // namespace latchkey::model::channels
