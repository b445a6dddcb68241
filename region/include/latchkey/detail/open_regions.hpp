// The Regions that this module has open, and what a fork does with them.
//
// The child becomes a new member of each. Its seat is taken before the fork, so it is a member by the time
// fork returns in the parent. Each side then closes the other's descriptors, so neither keeps the other
// looking alive.
#pragma once

#include <latchkey/detail/membership.hpp>

#include <mutex>

namespace latchkey::detail {

class OpenRegions {
 public:
  // `open_again` opens the Region's file once more.
  template <class Open>
  static void join(const std::shared_ptr<Membership>& membership, Open open_again) {
    if (PulseKeeper* keeper = PulseKeeper::of_this_thread()) keeper->let_go_of_closed();
    {
      // A fork in between would give the child descriptors that nobody closes.
      const std::scoped_lock lock(state().mutex);
      std::erase_if(state().entries, [](const Entry& entry) { return entry.known.expired(); });
      state().entries.push_back({.known = membership});
      membership->adopt(membership->take_seat(open_again()));
    }
    membership->keep_pulse();
    membership->announce_change();
  }

  static void leave(Membership& membership) noexcept {
    {
      const std::scoped_lock lock(state().mutex);
      membership.leave();
    }
    if (PulseKeeper* keeper = PulseKeeper::of_this_thread()) keeper->let_go_of_closed();
  }

 private:
  struct Entry {
    std::weak_ptr<Membership> known;
    // The rest is set only during a fork.
    std::shared_ptr<Membership> membership{};
    Membership::Ticket child{};
    std::exception_ptr refusal{};
  };

  struct State {
    std::mutex mutex;
    std::vector<Entry> entries;
    std::once_flag handlers;  // pthread_once, unlike a static's guard, survives a fork half-way.
  };

  // Never destroyed: a Region may be closed by a later destructor.
  static State& state() {
    union Immortal {
      constexpr Immortal() : value() {}
      ~Immortal() {}  // NOLINT(modernize-use-equals-default): the default would be deleted.
      State value;
    };
    static constinit Immortal immortal;
    std::call_once(immortal.value.handlers, [] {
      Process::get();
      if (const int error = ::pthread_atfork(before_fork, in_parent, in_child))
        refuse(error, "pthread_atfork");
    });
    return immortal.value;
  }

  static void before_fork() noexcept {
    const KeepErrno keep;
    state().mutex.lock();
    for (Entry& entry : state().entries) {
      entry.membership = entry.known.lock();
      if (!entry.membership || entry.membership->has_left()) continue;
      try {
        entry.child = entry.membership->take_seat(entry.membership->folder().open_file());
        entry.membership->announce_change();
      } catch (...) {
        entry.refusal = std::current_exception();
      }
    }
  }

  static void in_parent() noexcept {
    for (Entry& entry : state().entries) entry = {.known = std::move(entry.known)};
    state().mutex.unlock();
  }

  static void in_child() noexcept {
    const KeepErrno keep;
    if (PulseKeeper* keeper = PulseKeeper::of_this_thread()) keeper->forget_all();
    for (Entry& entry : state().entries) {
      if (!entry.membership) continue;
      entry.membership->adopt(std::move(entry.child), entry.refusal);
      if (entry.membership->self() != PeerId{}) entry.membership->keep_pulse();
    }
    in_parent();
  }
};

}  // namespace latchkey::detail
