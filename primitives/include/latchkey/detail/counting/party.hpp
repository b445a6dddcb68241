// Barrier::Party: a party that has joined, until the end of its scope.
//
// It belongs to no thread, and must not leave between an arrival and the end of that phase. In a Region its
// hold comes first and goes last, so a party that is counted has one. In the child of a fork that is still
// the parent's.
#pragma once

#include <latchkey/detail/counting/hold_owner.hpp>

namespace latchkey {

template <class Platform>
class BasicBarrier;

template <class Platform>
class [[nodiscard]] BasicParty {
 public:
  BasicParty(BasicParty&& other) noexcept : core_(std::exchange(other.core_, nullptr)), hold_(other.hold_) {}

  BasicParty& operator=(BasicParty other) noexcept {
    std::swap(core_, other.core_);
    std::swap(hold_, other.hold_);
    return *this;
  }

  ~BasicParty() { leave(); }

  // Leaves before the end of the scope. If all the others have arrived, that ends the phase.
  void leave() noexcept {
    Core* core = std::exchange(core_, nullptr);
    if (core == nullptr) return;
    if (!hold_.in_region()) return core->remove_party();
    hold_.end(core, [core](const Holds& holds, detail::HoldIndex index) {
      if (core->incarnation().is_named_by(holds[index].stake())) core->remove_party();
      holds.end_with_stake(index);
    });
  }

 private:
  friend BasicBarrier<Platform>;
  using Core = detail::BarrierCore<Platform>;
  using Holds = detail::Holds<Platform>;
  using Stake = detail::Stake;

  explicit BasicParty(Core& core) : core_(&core) {
    const detail::Table<Platform>* region = detail::Runtime<Platform>::region_of(&core);
    region != nullptr ? join_in(*region) : core.add_party();
  }

  void join_in(const detail::Table<Platform>& region) {
    const Holds holds(region, core_);
    const detail::HoldIndex index = holds.take();
    detail::OnExit undo([&] { holds.end_with_stake(index); });
    holds[index].set_stake(Stake::of(Stake::Kind::party, core_->incarnation().number(region, core_)));
    core_->add_party();
    undo.dismiss();
    hold_ = {region, index};
  }

  Core* core_;
  detail::HoldOwner<Platform> hold_;
};

}  // namespace latchkey
