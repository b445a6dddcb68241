// Members that join and leave a Region.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/detail/region/joins.hpp>
#include <latchkey/detail/region/occupancy.hpp>

namespace latchkey::model {
namespace {

using Joins = detail::Joins<Platform>;
using Occupancy = detail::Occupancy<Platform>;

// What membership_changed() does about joins.
class NextJoin final : public detail::Awaited<Platform> {
 public:
  explicit NextJoin(const Joins& joins) : joins_(&joins), count_(joins.count()) {}

  [[nodiscard]] bool try_complete() override { return joins_->count() != count_; }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::membership, joins_};
  }
  void enqueue(Waiter& waiter) override { Joins::await(waiter); }

 private:
  const Joins* joins_;
  std::uint64_t count_;
};

TEST(Membership, AWatcherSeesAJoinerOrIsWoken) {
  check(kEverySchedule, [] {
    Process process;
    Region region({.fresh = maybe()});
    Joins joins;
    Occupancy seat;
    const PeerId id = seat.next(0, 1);
    run({[&] { seat.occupy(id), joins.announce(region.table()); },
         [&] {
           const NextJoin join(joins);
           if (seat.occupant() != id) detail::block<Platform>(join, {});
           require(seat.occupant() == id);
         }});
  });
}

TEST(Membership, OfTwoThatLeaveAtOnceOneSeesThatItIsTheLast) {
  check(kEverySchedule, [] {
    std::array<Occupancy, 2> seats;
    for (std::size_t number = 0; number < 2; ++number) seats[number].occupy(seats[number].next(number, 1));
    Ghost<unsigned> alone;
    const auto leave = [&](std::size_t own) {
      seats[own].vacate(seats[own].last());
      if (seats[1 - own].occupant() == PeerId{}) ++alone.edit();
    };
    run({[&] { leave(0); }, [&] { leave(1); }});
    require(alone.get() > 0);
  });
}

TEST(Membership, NoMemberHasThePidOfAnotherInItsSeat) {
  check(kEverySchedule, [] {
    Occupancy seat;
    const PeerId first = seat.next(0, 1);
    seat.occupy(first), seat.set_pid(11), seat.vacate(first);
    const PeerId second = seat.next(0, 1);
    run({[&] { seat.occupy(second), seat.set_pid(22); },
         [&] {
           require(seat.pid_of(detail::member_of(first)) != 22);
           if (seat.occupant() == second) require(seat.pid_of(detail::member_of(second)) != 11);
         }});
  });
}

}  // namespace
}  // namespace latchkey::model
