// The Regions that this module has open, and what a fork does with them.
//
// The child becomes a new member of each. Its seat is taken before the fork, so it is a member by the time
// fork returns in the parent. Each side then closes the other's descriptors, so neither keeps the other
// looking alive.
//
// A Region that is closed while another thread holds its pulse stays here, mapped and with its seat taken.
// Each open, close and fork looks whether it can go, and so does the module's end.
#pragma once

#include <latchkey/detail/region/attempt.hpp>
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
        if (const auto no_fork = Forks::of_this_module().try_hold_off()) value.let_go_of_closed();
      }
      OpenRegions value;
    };
    static constinit Immortal immortal;
    Forks& forks = Forks::of_this_module();
    const auto no_fork = forks.hold_off();
    if (immortal.value.forks_ == nullptr) {
      immortal.value.forks_ = &forks;
      forks.add(immortal.value);
    }
    return immortal.value;
  }

  // `open_again` opens the Region's file once more.
  template <std::invocable Open>
  void join(const std::shared_ptr<Membership>& membership, Open open_again) {
    const auto no_fork = forks_->hold_off();
    let_go_of_closed();
    if (entries_.size() == entries_.capacity()) entries_.reserve(2 * entries_.size() + 1);
    membership->adopt(membership->roster().take_seat(open_again()));
    entries_.push_back({membership});
    membership->announce_join();
  }

  void leave(Membership& membership) noexcept {
    const auto no_fork = forks_->hold_off();
    membership.leave();
    let_go_of_closed();
  }

 private:
  struct Entry {
    std::shared_ptr<Membership> membership;
    // The rest is set only during a fork.
    Ticket child{};
    std::exception_ptr refusal{};
  };

  void let_go_of_closed() noexcept {
    std::erase_if(entries_, [](const Entry& entry) {
      return entry.membership->has_left() && entry.membership->try_free_seat();
    });
    if (entries_.empty()) entries_ = std::vector<Entry>();  // No destructor frees its memory.
  }

  void before_fork() noexcept override {
    let_go_of_closed();
    for (Entry& entry : entries_) {
      const Membership& parent = *entry.membership;
      if (parent.has_left()) continue;
      entry.refusal = attempt([&] {
        entry.child = parent.roster().take_seat(parent.folder().open_file());
        parent.announce_join();
      });
    }
  }

  void after_fork_in_parent() noexcept override {
    for (Entry& entry : entries_) entry = {std::move(entry.membership)};
  }

  bool after_fork_in_child() noexcept override {
    for (Entry& entry : entries_) {
      entry.membership->adopt(std::exchange(entry.child, {}), std::exchange(entry.refusal, nullptr));
    }
    let_go_of_closed();
    return true;
  }

  Forks* forks_ = nullptr;  // Its lock guards the entries.
  std::vector<Entry> entries_;
};

}  // namespace latchkey::detail
