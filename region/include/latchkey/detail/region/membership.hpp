// Membership: one process's place in one Region. Peers and doorbells share it with the Region, so it stays
// mapped for as long as they need.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>
#include <latchkey/detail/region/doorbells.hpp>
#include <latchkey/detail/region/roster.hpp>

#include <exception>

namespace latchkey::detail {

class OpenRegions;

class Membership final : public Members, public std::enable_shared_from_this<Membership> {
 public:
  Membership(OpenRegions& list, std::shared_ptr<RegionFolder> folder, Descriptor file,
             const RegionHeader& header)
      : list_(list),
        folder_(std::move(folder)),
        mapping_(file.get(), header, PROT_READ | PROT_WRITE),
        roster_(mapping_, *folder_, std::move(file)) {
    mapping_.describe(table_);
    table_.members = this;
    Process::get().regions().add(table_);
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { Process::existing()->regions().remove(table_); }

  // That of the module which opened the Region. Another module may close it.
  [[nodiscard]] OpenRegions& list() const noexcept { return list_; }
  [[nodiscard]] const RegionFolder& folder() const noexcept { return *folder_; }
  [[nodiscard]] const RegionMapping& mapping() const noexcept { return mapping_; }
  [[nodiscard]] const Roster& roster() const noexcept { return roster_; }
  [[nodiscard]] Table<Platform>& table() noexcept { return table_; }
  [[nodiscard]] PeerId self() const noexcept { return ticket_.id; }
  [[nodiscard]] bool has_left() const noexcept { return left_.load(std::memory_order_relaxed); }

  // Makes this process the ticket's member. In the child of a fork that closes the parent's descriptors.
  void adopt(Ticket ticket, std::exception_ptr refusal = nullptr) noexcept {
    ticket_ = std::move(ticket);
    refusal_ = std::move(refusal);
    table_.self = member_of(self());
    Seat* seat = roster_.seat(self());
    pulsing_seat_ = seat != nullptr && seat->settle_in() ? seat : nullptr;
    keep_pulse();
  }

  void leave() noexcept {
    table_.self = 0;  // Only a living member may take a queue's lock.
    left_.store(true, std::memory_order_relaxed);
    roster_.resign(ticket_);
  }

  // Follows leave(). Returns false while another thread holds the pulse.
  [[nodiscard]] bool try_free_seat() noexcept {
    if (pulsing_seat_ != nullptr && !pulsing_seat_->try_stop_pulse()) return false;
    // Closing alone would leave the lock with a child that has been spawned and has yet to exec.
    if (ticket_.file) unlock_seat(ticket_.file.get(), seat_of(self()));
    ticket_.file = {};
    return true;
  }

  [[nodiscard]] std::uint64_t joins() const noexcept { return mapping_.control().joins.count(); }
  void announce_join() const noexcept { mapping_.control().joins.announce(table_); }

  bool seems_alive(MemberId member) noexcept override {
    const Seat* seat = roster_.seat(PeerId{member});
    return seat != nullptr && (seat->has_pulse(member) || is_alive(member));
  }

  bool is_alive(MemberId member) noexcept override {
    const Seat* seat = roster_.seat(PeerId{member});
    const PeerId id = seat != nullptr ? seat->occupant() : PeerId{};
    return member_of(id) == member && roster_.is_alive(id);
  }

  void require_membership() override {
    if (refusal_) std::rethrow_exception(refusal_);
    if (has_left()) misuse("a wait on a Region that has been closed");
    keep_pulse();
  }

  std::unique_ptr<Doorbell> borrow_doorbell() override {
    return doorbells_.borrow(table_, shared_from_this());
  }

  void ring(std::uint32_t doorbell) noexcept override { doorbells_.ring(doorbell); }

 private:
  // When the pulse's holder has exited, the next thread to come by takes over.
  void keep_pulse() noexcept {
    if (pulsing_seat_ != nullptr && !pulsing_seat_->has_pulse(self())) pulsing_seat_->start_pulse(self());
  }

  OpenRegions& list_;
  std::shared_ptr<RegionFolder> folder_;
  RegionMapping mapping_;
  Roster roster_;
  Doorbells doorbells_{mapping_, *folder_};
  Table<Platform> table_;
  Ticket ticket_;
  Seat* pulsing_seat_ = nullptr;  // Its own, if it has one and the system allows a pulse.
  std::exception_ptr refusal_;    // Why the child of a fork got no seat.
  std::atomic<bool> left_{false};
};

}  // namespace latchkey::detail
