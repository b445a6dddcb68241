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
    Occupancy row;
    const PeerId id = row.next(0, 1);
    run({[&] { row.occupy(id), joins.announce(region.table()); },
         [&] {
           NextJoin join(joins);
           if (row.occupant() != id) detail::block<Platform>(join, {});
           require(row.occupant() == id);
         }});
  });
}

TEST(Membership, OfTwoThatLeaveAtOnceOneSeesThatItIsTheLast) {
  check(kEverySchedule, [] {
    std::array<Occupancy, 2> rows;
    for (std::size_t number = 0; number < 2; ++number) rows[number].occupy(rows[number].next(number, 1));
    Ghost<unsigned> alone;
    const auto leave = [&](std::size_t own) {
      rows[own].vacate(rows[own].last());
      if (rows[1 - own].occupant() == PeerId{}) ++alone.edit();
    };
    run({[&] { leave(0); }, [&] { leave(1); }});
    require(alone.get() > 0);
  });
}

TEST(Membership, NoMemberHasThePidOfAnotherInItsSlot) {
  check(kEverySchedule, [] {
    Occupancy row;
    const PeerId first = row.next(0, 1);
    row.occupy(first), row.set_pid(11), row.vacate(first);
    const PeerId second = row.next(0, 1);
    run({[&] { row.occupy(second), row.set_pid(22); },
         [&] {
           require(row.pid_of(detail::member_of(first)) != 22);
           if (row.occupant() == second) require(row.pid_of(detail::member_of(second)) != 11);
         }});
  });
}

}  // namespace
}  // namespace latchkey::model
