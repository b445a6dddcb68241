// Membership: one process's handle on one Region. The Region object, its Peers and wait sets share it,
// so the file stays mapped for as long as any of them needs it.
#pragma once

#include <latchkey/detail/region/member_table.hpp>
#include <latchkey/detail/region/wake_fifos.hpp>
#include <latchkey/detail/runtime/runtime.hpp>

namespace latchkey::detail {

class OpenRegions;

class Membership final : public Members, public std::enable_shared_from_this<Membership> {
 public:
  Membership(OpenRegions& list, std::shared_ptr<RegionFolder> folder, RegionMapping mapping, OpenFile file)
      : list_(list),
        folder_(std::move(folder)),
        mapping_(std::move(mapping)),
        member_table_(mapping_, *folder_, std::move(file)) {
    mapping_.describe(table_);
    table_.members = this;
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { this_process().regions.remove(table_); }

  // The list of the module that opened the Region, which may not be the module that closes it.
  [[nodiscard]] OpenRegions& list() const noexcept { return list_; }
  [[nodiscard]] const RegionFolder& folder() const noexcept { return *folder_; }
  [[nodiscard]] const RegionMapping& mapping() const noexcept { return mapping_; }
  [[nodiscard]] const MemberTable& member_table() const noexcept { return member_table_; }
  [[nodiscard]] Table<Platform>& table() noexcept { return table_; }
  [[nodiscard]] PeerId self() const noexcept { return handle_.id; }
  [[nodiscard]] bool has_left() const noexcept { return left_.load(std::memory_order_relaxed); }

  // Readies the waits and wakes in this Region. It comes before adopt().
  Error attach(bool holds_folder_lock) noexcept {
    if (Error error = wake_fifos_.open_common(/*may_make=*/holds_folder_lock)) return error;
    if (this_process().regions.add(table_)) return {};
    return {EMFILE, "cannot be opened: this process has 1,024 regions open already"};
  }

  // Whether its file or its FIFOs have been deleted, so that nobody can join. It asks the kernel.
  [[nodiscard]] bool is_removed() const noexcept {
    const OpenFile& file = member_table_.file();
    return is_unlinked(file.fd.get()) || wake_fifos_.is_common_deleted() ||
           folder_->has_lost_file(file.status);
  }

  // Makes this process the handle's member. In the child of a fork, this closes the parent's descriptors.
  void adopt(Result<MemberHandle> handle) noexcept {
    refusal_ = handle.error();
    handle_ = refusal_ ? MemberHandle() : std::move(*handle);
    table_.self = member_of(self());
    MemberSlot* slot = member_table_.slot(self());
    own_slot_ = slot != nullptr && slot->initialize() ? slot : nullptr;
    keep_flag_raised();
  }

  void leave() noexcept {
    table_.self = 0;  // Only a living member may take a queue's lock.
    left_.store(true, std::memory_order_relaxed);
    member_table_.leave(handle_);
  }

  // Follows leave(). Returns false while another thread holds the alive flag.
  [[nodiscard]] bool try_free_slot() noexcept {
    if (own_slot_ != nullptr && !own_slot_->try_lower_flag()) return false;
    // Closing alone would leave the lock with a child that has been spawned and has yet to exec.
    if (handle_.file) unlock_member_slot(handle_.file.get(), member_index(self()));
    handle_.file = {};
    return true;
  }

  [[nodiscard]] std::uint64_t joins() const noexcept { return mapping_.control().joins.count(); }
  void announce_join() const noexcept { mapping_.control().joins.announce(table_); }

  bool seems_alive(MemberId member) noexcept override { return member_table_.seems_alive(id_of(member)); }
  bool is_alive(MemberId member) noexcept override { return member_table_.is_alive(id_of(member)); }

  void require_membership() override {
    if (refusal_) refusal_.raise(folder_->path());
    if (has_left()) misuse("a wait on a Region that has been closed");
    keep_flag_raised();
  }

  void detect_deaths() noexcept override {
    for (const MemberSlot& slot : mapping_.member_slots())
      std::ignore = member_table_.seems_alive(slot.occupant());
  }

  std::shared_ptr<const void> keep_mapped() override { return shared_from_this(); }
  std::unique_ptr<WakeFd> borrow_wake_fd() override { return wake_fifos_.borrow(table_); }
  void signal_wake_fd(std::uint32_t number) noexcept override { wake_fifos_.signal(number); }

 private:
  // PeerId{} if the member is known to be gone.
  [[nodiscard]] PeerId id_of(MemberId member) const noexcept {
    const MemberSlot* slot = member_table_.slot(PeerId{member});
    const PeerId id = slot != nullptr ? slot->occupant() : PeerId{};
    return member_of(id) == member ? id : PeerId{};
  }

  // When the alive flag's holder has exited, the next thread to come by takes over.
  void keep_flag_raised() noexcept {
    if (own_slot_ != nullptr && !own_slot_->is_flag_raised(self())) own_slot_->raise_flag(self());
  }

  OpenRegions& list_;
  std::shared_ptr<RegionFolder> folder_;
  RegionMapping mapping_;
  MemberTable member_table_;
  WakeFifos wake_fifos_{mapping_, *folder_};
  Table<Platform> table_;
  MemberHandle handle_;
  MemberSlot* own_slot_ = nullptr;  // Null if it is no member, or robust mutexes do not work.
  Error refusal_;                   // Why the child of a fork got no slot.
  std::atomic<bool> left_{false};
};

}  // namespace latchkey::detail
