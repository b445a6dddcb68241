// Peer: a member of a Region, whose death is a value to handle.
//
//   latchkey::Peer boss = region.creator();
//   while (boss.alive()) replay_one_record();    // one load
//   set.add(boss.exited(), kBossDied);           // for when it sleeps
//
// A member lives from the moment it opens the Region, or is forked by a member, until it closes the Region,
// exits, is killed or calls exec. The exit of one thread does not end it, and its children do not prolong it.
#pragma once

#include <latchkey/detail/region/membership.hpp>
#include <latchkey/detail/wait/wait_op.hpp>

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

  // For a living member, one load and a count in this Peer, so give each busy thread its own copy. Once false
  // it stays false. Safe in a signal handler.
  [[nodiscard]] bool alive() const noexcept {
    if (calls_.is_check_due()) [[unlikely]] {
      return seems_alive();
    }
    if (slot_->flag().reading() == healthy_) [[likely]] {
      return true;
    }
    return alive_slow();
  }

  // Its PID in its own namespace, for messages. Zero before a new child has run, and once its slot is reused.
  [[nodiscard]] pid_t pid() const noexcept { return slot_->occupancy().pid_of(detail::member_of(id_)); }

  // A source for a WaitSet or wait_any, ready once the member is not alive.
  [[nodiscard]] Exited exited() const;

  friend bool operator==(const Peer& a, const Peer& b) noexcept { return a.id_ == b.id_; }

 private:
  template <class T>
  friend class Region;
  friend class MembershipChanged;

  // An alive flag can stay raised after a death, and only the clock shows that it is no longer to be trusted.
  // Reading that costs too much for each call, so the first and every 512th do. A copy starts afresh.
  class CallCount {
   public:
    CallCount() = default;
    CallCount(const CallCount& /*other*/) noexcept {}
    CallCount& operator=(const CallCount& /*other*/) noexcept {
      count_.store(-kStep, std::memory_order_relaxed);
      return *this;
    }

    // Threads that share a Peer may lose each other's counts, which only puts a check off a little.
    bool is_check_due() noexcept {
      const std::uint32_t count = count_.load(std::memory_order_relaxed) + kStep;
      count_.store(count, std::memory_order_relaxed);
      return count == 0;
    }

   private:
    static constexpr std::uint32_t kStep = 1U << 23;  // The count wraps to zero after 512 steps.

    std::atomic<std::uint32_t> count_{-kStep};
  };

  Peer(std::shared_ptr<detail::Membership> membership, PeerId peer) noexcept
      : membership_(std::move(membership)), id_(peer) {
    if (const detail::MemberSlot* slot = membership_->member_table().slot(id_)) slot_ = slot;
    healthy_ = slot_->healthy_reading(id_);
  }

  [[nodiscard, gnu::noinline, gnu::cold]] bool seems_alive() const noexcept {
    return membership_ && membership_->member_table().seems_alive(id_);
  }

  [[nodiscard, gnu::noinline]] bool alive_slow() const noexcept {
    return slot_->is_flag_raised(id_) || (membership_ && membership_->member_table().is_alive(id_));
  }

  static const detail::MemberSlot* empty_slot() noexcept {
    static constinit const detail::MemberSlot kEmpty;
    return &kEmpty;
  }

  std::shared_ptr<detail::Membership> membership_;
  const detail::MemberSlot* slot_ = empty_slot();
  PeerId id_{};
  std::uint64_t healthy_ = detail::AliveFlag::kNoReading;
  mutable CallCount calls_;
};

class Peer::Exited final : public detail::Awaited<Platform> {
 public:
  explicit Exited(Peer peer) noexcept : peer_(std::move(peer)) {}

  [[nodiscard]] bool try_complete() override { return !peer_.seems_alive(); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::peer, nullptr, detail::bits_of(peer_.id_)};
  }
  [[nodiscard]] bool is_polled() const noexcept override { return true; }
  [[nodiscard]] detail::Table<Platform>& table() const override {
    const bool is_member = peer_.membership_ && peer_.membership_->table().self != 0;
    return is_member ? peer_.membership_->table() : detail::Runtime<Platform>::own_table();
  }

  // Without a death FIFO only a second look can see the exit, and only a member's waits make one.
  void enqueue(detail::Waiter<Platform>& waiter) override {
    if (has_fifo_ || waiter.table().shared() || !peer_.seems_alive()) return;
    detail::Error(
        ENOENT,
        "has been removed or has a FIFO that cannot be opened, so only its members can wait for an exit")
        .raise(peer_.membership_->folder().path());
  }

  [[nodiscard]] std::size_t death_fifos() const noexcept override { return peer_.membership_ ? 1 : 0; }
  detail::Descriptor open_death_fifo(std::size_t /*which*/) override {
    detail::Descriptor fifo = peer_.membership_->member_table().open_death_fifo(peer_.id_);
    has_fifo_ = static_cast<bool>(fifo);
    return fifo;
  }
  void on_hang_up(std::size_t /*which*/) noexcept override {
    peer_.membership_->member_table().mark_dead(peer_.id_);
  }

 private:
  Peer peer_;
  bool has_fifo_ = false;
};

inline Peer::Exited Peer::exited() const { return Exited(*this); }

// Ready once any member has joined, left or died since it was made. It then stays ready: take a new one, and
// only then look at peers().
//
//   set.modify(source, region.membership_changed());
//   for (const latchkey::Peer& peer : region.peers()) ...
class MembershipChanged final : public detail::Awaited<Platform> {
 public:
  [[nodiscard]] bool try_complete() override {
    // peers() may have listed a member that was then killed before it could count its join.
    return membership_->joins() != joins_ ||
           membership_->member_table().listed_generations() > generations_ || membership_->has_left() ||
           std::ranges::any_of(others_, [](const Peer& peer) { return !peer.seems_alive(); });
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override { return {WaitKind::membership}; }
  [[nodiscard]] bool is_polled() const noexcept override { return true; }
  [[nodiscard]] detail::Table<Platform>& table() const override { return membership_->table(); }
  void enqueue(detail::Waiter<Platform>& waiter) override { detail::Joins<Platform>::await(waiter); }

  [[nodiscard]] std::size_t death_fifos() const noexcept override { return others_.size(); }
  detail::Descriptor open_death_fifo(std::size_t which) override {
    return membership_->member_table().open_death_fifo(others_[which].id());
  }
  void on_hang_up(std::size_t which) noexcept override {
    membership_->member_table().mark_dead(others_[which].id());
  }

 private:
  template <class T>
  friend class Region;

  explicit MembershipChanged(std::shared_ptr<detail::Membership> membership)
      : membership_(std::move(membership)), joins_(membership_->joins()) {
    const detail::MemberTable::Listing listing = membership_->member_table().list();
    generations_ = listing.generations;
    for (const PeerId id : listing.living) {
      if (id != membership_->self()) others_.push_back(Peer(membership_, id));
    }
  }

  std::shared_ptr<detail::Membership> membership_;
  std::uint64_t joins_;
  std::uint64_t generations_;
  std::vector<Peer> others_;
};

}  // namespace latchkey
