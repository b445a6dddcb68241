// Peer: a member of a Region, whose death is a value to handle.
//
//   latchkey::Peer boss = region.creator();
//   while (boss.alive()) replay_one_record();    // one load
//   set.add(boss.exited(), kBossDied);           // for when it sleeps
//
// A member lives from the moment it opens the Region, or is forked by a member, until it closes the Region,
// exits, is killed or calls exec. The exit of one thread does not end it, and its children do not prolong it.
#pragma once

#include <latchkey/detail/membership.hpp>

#include <algorithm>

namespace latchkey {

template <class T>
class Region;

class Peer {
 public:
  class Exited;

  // Nobody, who is not alive.
  Peer() = default;

  [[nodiscard]] PeerId id() const noexcept { return id_; }

  // One load for a living member. Once false it stays false. Safe in a signal handler.
  [[nodiscard]] bool alive() const noexcept {
    if (seat_->has_pulse(id_)) [[likely]] {
      return true;
    }
    return membership_ && membership_->confirm_alive(id_);
  }

  // Its PID in its own namespace, for messages. Zero before a new child has run, and once its seat is reused.
  [[nodiscard]] pid_t pid() const noexcept { return seat_->pid_of(detail::member_of(id_)); }

  // A source for a WaitSet or wait_any, ready once the member is not alive.
  [[nodiscard]] Exited exited() const;

  friend bool operator==(const Peer& a, const Peer& b) noexcept { return a.id_ == b.id_; }

 private:
  template <class T>
  friend class Region;
  friend class MembershipChanged;

  Peer(std::shared_ptr<detail::Membership> membership, PeerId peer) noexcept
      : membership_(std::move(membership)), id_(peer) {
    if (const detail::Seat* seat = membership_->seat(id_); seat != nullptr && id_ != PeerId{}) seat_ = seat;
  }

  static const detail::Seat* empty_seat() noexcept {
    static constinit const detail::Seat kEmpty;
    return &kEmpty;
  }

  std::shared_ptr<detail::Membership> membership_;
  const detail::Seat* seat_ = empty_seat();
  PeerId id_{};
};

class Peer::Exited final : public Waitable {
 public:
  explicit Exited(Peer peer) noexcept : peer_(std::move(peer)) {}

  [[nodiscard]] bool ready() override { return !peer_.alive(); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::peer, nullptr, detail::bits_of(peer_.id_)};
  }
  [[nodiscard]] detail::Table<Platform>& table() const override {
    const bool is_member = peer_.membership_ && peer_.membership_->table().self != 0;
    return is_member ? peer_.membership_->table() : detail::Runtime<Platform>::own_table();
  }

  [[nodiscard]] std::size_t lifelines() const noexcept override { return peer_.membership_ ? 1 : 0; }
  detail::Descriptor open_lifeline(std::size_t /*which*/) override {
    return peer_.membership_->open_lifeline(peer_.id_);
  }
  void hung_up(std::size_t /*which*/) noexcept override { peer_.membership_->bury(peer_.id_); }

 private:
  Peer peer_;
};

inline Peer::Exited Peer::exited() const { return Exited(*this); }

// Ready once any member has joined, left or died since it was made. It then stays ready: take a new one, and
// only then look at peers().
//
//   set.modify(source, region.membership_changed());
//   for (const latchkey::Peer& peer : region.peers()) ...
class MembershipChanged final : public Waitable {
 public:
  [[nodiscard]] bool ready() override {
    return changed_.ready() || std::ranges::any_of(others_, [](const Peer& peer) { return !peer.alive(); });
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override { return {WaitKind::membership}; }
  [[nodiscard]] detail::Table<Platform>& table() const override { return membership_->table(); }
  void arm(detail::Waiter<Platform>& waiter) override { changed_.arm(waiter); }
  void disarm(detail::Waiter<Platform>& waiter) noexcept override { changed_.disarm(waiter); }

  [[nodiscard]] std::size_t lifelines() const noexcept override { return others_.size(); }
  detail::Descriptor open_lifeline(std::size_t which) override {
    return membership_->open_lifeline(others_[which].id());
  }
  void hung_up(std::size_t which) noexcept override { membership_->bury(others_[which].id()); }

 private:
  template <class T>
  friend class Region;

  struct CountDiffers {
    const std::atomic<std::uint64_t>* changes;
    std::uint64_t seen;
    bool operator()() const noexcept { return changes->load(std::memory_order_acquire) != seen; }
  };

  explicit MembershipChanged(std::shared_ptr<detail::Membership> membership)
      : membership_(std::move(membership)), changed_(watch_count(*membership_)) {
    for (const PeerId id : membership_->living()) {
      if (id != membership_->self()) others_.push_back(Peer(membership_, id));
    }
  }

  static ConditionVariable::When<CountDiffers> watch_count(detail::Membership& membership) {
    static_cast<void>(membership.living());  // Buries the dead, whose deaths are no news from here on.
    detail::RegionControl& control = membership.mapping().control();
    const auto& changes = control.membership_changes;
    return control.membership.when(CountDiffers{&changes, changes.load(std::memory_order_acquire)});
  }

  std::shared_ptr<detail::Membership> membership_;
  ConditionVariable::When<CountDiffers> changed_;
  std::vector<Peer> others_;
};

}  // namespace latchkey
