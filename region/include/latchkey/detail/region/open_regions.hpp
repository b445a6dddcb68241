// The Regions that this module has open, and what a fork does with them.
//
// The child becomes a new member of each. Its slot is taken before the fork, so it is a member by the time
// fork returns in the parent. Each side then closes the other's descriptors, so neither keeps the other
// looking alive.
//
// A Region that is closed while another thread holds its alive flag stays here, mapped and with its slot
// taken. Each open, close and fork tries again to free it, and so does the module's unloading.
#pragma once

#include <latchkey/detail/region/forks.hpp>
#include <latchkey/detail/region/membership.hpp>

namespace latchkey::detail {

class OpenRegions final : private ForkWatcher {
 public:
  // Never destroyed: a Region may be closed by a later destructor.
  [[gnu::visibility("hidden")]] static OpenRegions& of_this_module() {
    union Immortal {
      constexpr Immortal() : value() {}
      ~Immortal() {
        if (const auto no_fork = Forks::of_this_module().try_block_forks()) value.free_closed();
      }
      OpenRegions value;
    };
    static constinit Immortal immortal;
    Forks& forks = Forks::of_this_module();
    const auto no_fork = forks.block_forks();
    if (immortal.value.forks_ == nullptr) {
      immortal.value.forks_ = &forks;
      forks.add(immortal.value);
    }
    return immortal.value;
  }

  // `open_again` opens the Region's file once more.
  Error join(const std::shared_ptr<Membership>& membership, Descriptor (RegionFolder::*open_again)() const) {
    const auto no_fork = forks_->block_forks();
    free_closed();
    if (entries_.size() == entries_.capacity()) entries_.reserve(2 * entries_.size() + 1);
    Result<MemberHandle> handle = membership->member_table().take_slot((membership->folder().*open_again)());
    if (handle.error()) return handle.error();
    membership->adopt(std::move(handle));
    entries_.push_back({membership});
    membership->announce_join();
    return {};
  }

  void leave(Membership& membership) noexcept {
    // A waker may hold a queue's lock in this member's name, which is about to end.
    this_process().regions.exclude_wakers(membership.table());
    const auto no_fork = forks_->block_forks();
    membership.leave();
    free_closed();
  }

 private:
  struct Entry {
    std::shared_ptr<Membership> membership;
    Result<MemberHandle> child = MemberHandle();  // Set only during a fork.
  };

  void free_closed() noexcept {
    std::erase_if(entries_, [](const Entry& entry) {
      return entry.membership->has_left() && entry.membership->try_free_slot();
    });
    if (entries_.empty()) entries_ = std::vector<Entry>();  // No destructor frees its memory.
  }

  void before_fork() noexcept override {
    free_closed();
    for (Entry& entry : entries_) {
      const Membership& parent = *entry.membership;
      if (parent.has_left()) continue;
      entry.child = parent.member_table().take_slot(parent.folder().open_file());
      if (!entry.child.error()) parent.announce_join();
    }
  }

  void after_fork_in_parent() noexcept override {
    for (Entry& entry : entries_) entry.child = MemberHandle();
  }

  bool after_fork_in_child() noexcept override {
    for (Entry& entry : entries_) entry.membership->adopt(std::exchange(entry.child, MemberHandle()));
    free_closed();
    return true;
  }

  Forks* forks_ = nullptr;  // Its lock guards the entries.
  std::vector<Entry> entries_;
};

}  // namespace latchkey::detail
