// Watch: sleeping until any of several Waitables may be ready. WaitSet and wait_any are built on it.
//
// It sleeps on a futex when it can, and in epoll when there are descriptors or more than one table. Sources
// are armed only for the length of a sleep, so between waits their notifiers know nothing of it.
#pragma once

#include <latchkey/detail/select/poller.hpp>
#include <latchkey/waitable.hpp>

#include <algorithm>
#include <vector>

namespace latchkey::detail {

template <class Platform>
class Watch {
 public:
  using Source = BasicWaitable<Platform>;
  using Poller = typename Platform::Poller;
  using Role = typename Poller::Role;

  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { disarm(); }

  Poller& poller() { return poller_ ? *poller_ : poller_.emplace(); }

  // Call for each source before it is first armed.
  void enroll(Source& source) {
    OnExit undo([&] { withdraw(source); });
    for (std::size_t which = 0; which < source.lifelines(); ++which) {
      Descriptor fd = source.open_lifeline(which);
      if (!fd) continue;
      lifelines_.push_back({&source, which, std::move(fd)});
      poller().add(lifelines_.back().fd.get(), Role::lifeline);
    }
    undo.dismiss();
  }

  void withdraw(const Source& source) noexcept {
    std::erase_if(lifelines_, [&](const Lifeline& lifeline) {
      if (lifeline.source == &source && poller_) poller_->remove(lifeline.fd.get(), Role::lifeline);
      return lifeline.source == &source;
    });
  }

  // Gives back the doorbells of Regions for which in_use(table) is false, so that they can be closed.
  template <class InUse>
  void drop_doorbells(InUse in_use) noexcept {
    std::erase_if(doorbells_, [&](const Bell& bell) {
      const bool drop = bell.table->shared() && !in_use(*bell.table);
      if (drop) poller_->remove(bell.doorbell->fd(), Role::fifo);
      return drop;
    });
  }

  // Afterwards the caller looks at the sources once more, and may then sleep.
  void arm(std::span<Source* const> sources) {
    armed_.reserve(sources.size() + 1);
    for (Source* source : sources) {
      add_waiter(source->table(), source->subject(), source);
      source->arm(armed_.back().waiter);
    }
    // With nothing to arm there is still a wait to show in waiters().
    if (sources.empty()) add_waiter(Runtime<Platform>::own_table(), {WaitKind::descriptors}, nullptr);
  }

  void disarm() noexcept {
    for (Armed& armed : armed_) {
      if (armed.source != nullptr && armed.waiter.owns_slot()) armed.source->disarm(armed.waiter);
    }
    armed_.clear();
    sleepers_.clear();
  }

  // Returns whether a waker came, which leaves the sources to be armed anew. Calls report(fd, io) for each of
  // the caller's descriptors that is ready. May return early.
  template <class Report>
  bool sleep(Deadline deadline, bool has_descriptors, Report report) {
    deadline = sooner<Platform>(deadline, longest_sleep());
    if (!has_descriptors && lifelines_.empty() && sleepers_.size() == 1)
      return armed_[0].waiter.sleep(deadline);
    if (doze_in_epoll()) {
      with_sleep_hooks<Platform>([&] { poll(deadline, report); });
    } else {
      poll(kAlready, report);  // Or a storm of wakes would starve the descriptors.
    }
    bool woken = false;
    for (const Sleeper& sleeper : sleepers_) woken |= armed_[sleeper.first].waiter.wake_up();
    return woken;
  }

  // Has wakers make the poller readable. Returns false if one has come already.
  bool doze_in_epoll() {
    return std::ranges::all_of(sleepers_, [this](const Sleeper& sleeper) {
      const Armed& armed = armed_[sleeper.first];
      return armed.source == nullptr ||
             armed.waiter.doze(kInEpoll + doorbell_for(armed.waiter.table()).number());
    });
  }

  template <class Report>
  void poll(Deadline deadline, Report& report) {
    // A Region that has been closed lends its doorbells to others, whose wakes this must not drain.
    drop_doorbells([](const Table<Platform>& table) { return table.self != 0; });
    poller().wait(deadline, [&](int fd, Role role, Io io) {
      if (role == Role::source) return report(fd, io);
      for (const Lifeline& lifeline : lifelines_) {
        if (lifeline.fd.get() == fd && has(io, Io::closed)) lifeline.source->hung_up(lifeline.which);
      }
    });
  }

  // Whether a source's queue has dropped its waiter. A waker that dies half-way does that with no wake.
  [[nodiscard]] bool dropped() const noexcept {
    return std::ranges::any_of(armed_, [](const Armed& armed) { return armed.waiter.dropped(); });
  }

  [[nodiscard]] Nanos longest_sleep() const noexcept {
    Nanos longest = kForever;
    for (const Armed& armed : armed_) longest = std::min(longest, armed.waiter.longest_sleep());
    return longest;
  }

 private:
  struct Armed {
    Source* source;
    Waiter<Platform> waiter;
  };

  // The waiters in one table, as indices into armed_.
  struct Sleeper {
    std::size_t first;
    std::size_t last;
  };

  struct Bell {
    const Table<Platform>* table;
    std::unique_ptr<Doorbell> doorbell;
  };

  struct Lifeline {
    Source* source;
    std::size_t which;
    Descriptor fd;
  };

  void add_waiter(Table<Platform>& table, WaitSubject subject, Source* source) {
    const auto sleeper = std::ranges::find(sleepers_, &table, [this](const Sleeper& candidate) {
      return &armed_[candidate.first].waiter.table();
    });
    const bool first = sleeper == sleepers_.end();
    armed_.push_back(
        {source, Waiter<Platform>(table, subject, first ? nullptr : &armed_[sleeper->last].waiter)});
    if (first) {
      sleepers_.push_back({armed_.size() - 1, armed_.size() - 1});
    } else {
      sleeper->last = armed_.size() - 1;
    }
  }

  const Doorbell& doorbell_for(const Table<Platform>& table) {
    const auto known = std::ranges::find(doorbells_, &table, &Bell::table);
    if (known != doorbells_.end()) return *known->doorbell;
    doorbells_.reserve(doorbells_.size() + 1);
    auto doorbell = table.shared() ? table.members->borrow_doorbell() : Runtime<Platform>::borrow_doorbell();
    poller().add(doorbell->fd(), table.shared() ? Role::fifo : Role::eventfd);
    doorbells_.push_back({&table, std::move(doorbell)});
    return *doorbells_.back().doorbell;
  }

  std::vector<Armed> armed_;
  std::vector<Sleeper> sleepers_;
  std::vector<Bell> doorbells_;
  std::vector<Lifeline> lifelines_;
  std::optional<Poller> poller_;
};

template <class Platform>
std::uint64_t progress_of(std::span<BasicWaitable<Platform>* const> sources) noexcept {
  std::uint64_t sum = 0;
  for (BasicWaitable<Platform>* source : sources) sum += source->progress();
  return sum;
}

// Sleeps until found() is true, and returns whether it is. `found` looks at the sources, and `report` is
// told of the caller's descriptors.
template <class Platform, class Found, class Report>
bool sleep_until_found(Watch<Platform>& watch, std::span<BasicWaitable<Platform>* const> sources,
                       Deadline deadline, bool has_descriptors, Found found, Report report) {
  for (;;) {
    const OnExit disarm([&] { watch.disarm(); });
    watch.arm(sources);
    if (found()) return true;
    for (bool woken = false; !woken;) {
      woken = watch.sleep(deadline, has_descriptors, report) || watch.dropped();
      const bool giving_up = expired<Platform>(deadline);
      if (found()) return true;
      if (!giving_up) continue;
      if (!has_descriptors) return false;
      // A signal, or a stop of the process, may have ended the sleep long before the deadline.
      watch.poll(kAlready, report);
      return found();
    }
  }
}

}  // namespace latchkey::detail
