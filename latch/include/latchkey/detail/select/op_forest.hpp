// OpForest: one thread's OpTrees, one for each table, and its sleep on all of them. A Selector and a WaitLoop
// each have one.
//
// It parks on a futex when it can, and in epoll when there are descriptors or more than one table.
#pragma once

#include <latchkey/detail/select/op_tree.hpp>
#include <latchkey/detail/select/poller.hpp>

#include <list>

namespace latchkey::detail {

// The death FIFOs of one source: a chain through their descriptors' numbers.
struct DeathWatches {
  int first = -1;
};

template <class Platform>
class OpForest {
 public:
  using Poller = typename Platform::Poller;

  // The sources in one table.
  struct Group {
    // The slots and WakeFds of a Region that has been closed are lent to others.
    [[nodiscard]] bool is_closed() const noexcept { return !ops.table().is_member(); }

    OpTree<Platform> ops;
    std::size_t sources = 0;
    std::unique_ptr<WakeFd> wake_fd{};
  };

  Poller& poller() { return poller_ ? *poller_ : poller_.emplace(); }
  [[nodiscard]] bool has_poller() const noexcept { return poller_.has_value(); }
  // For the child of a fork, which must not change the epoll instance that it shares with its parent.
  void close_poller() noexcept { poller_.reset(); }

  [[nodiscard]] std::list<Group>& groups() noexcept { return groups_; }

  Group& group_of(Table<Platform>& table) {
    const auto group =
        std::ranges::find(groups_, &table, [](const Group& each) { return &each.ops.table(); });
    return group != groups_.end() ? *group : groups_.emplace_back(Group{OpTree<Platform>(table)});
  }

  void drop(Group& group) noexcept {
    return_wake_fd(group);
    groups_.remove_if([&group](const Group& each) { return &each == &group; });
  }

  void for_each_root(auto visit) {
    for (Group& group : groups_) {
      if (group.ops.has_root()) visit(group);
    }
  }

  // See OpTree::collect().
  void collect(auto visit) noexcept {
    for (Group& group : groups_) group.ops.collect(visit);
  }

  [[nodiscard]] bool watches_deaths() const noexcept { return death_fifos_ != 0; }

  [[nodiscard]] DeathWatches watch_deaths(Awaited<Platform>& source, std::size_t id) {
    DeathWatches watches;
    OnExit undo([&] { unwatch_deaths(watches); });
    for (std::size_t which = 0; which < source.death_fifos(); ++which) {
      Descriptor fifo = source.open_death_fifo(which);
      const int fd = fifo.get();
      if (!fifo) continue;
      deaths_.resize(std::max(deaths_.size(), static_cast<std::size_t>(fd) + 1));
      poller().add(fd, Role::death_fifo);
      death_at(fd) = {&source, which, id, std::move(fifo), std::exchange(watches.first, fd)};
      ++death_fifos_;
    }
    undo.dismiss();
    return watches;
  }

  void unwatch_deaths(DeathWatches watches) noexcept {
    for (int fd = watches.first; fd >= 0; fd = std::exchange(death_at(fd), {}).next) {
      if (poller_) poller_->remove(fd, Role::death_fifo);
      --death_fifos_;
    }
  }

  // The next two call report(fd, io) for the caller's descriptors, and hung_up(id) for a source's death FIFO.
  // Both may return early.

  void poll(Deadline deadline, auto& report, auto& hung_up) {
    for (Group& group : groups_) {
      if (group.is_closed()) return_wake_fd(group);  // This must not drain the wakes of its next borrower.
    }
    poller().wait(deadline, [&](int fd, Role role, Io io) {
      if (role == Role::source) return report(fd, io);
      if (static_cast<std::size_t>(fd) >= deaths_.size() || !has(io, Io::closed)) return;
      const DeathWatch& watch = death_at(fd);
      if (watch.source == nullptr) return;
      watch.source->on_hang_up(watch.which);
      hung_up(watch.id);
    });
  }

  void park(Deadline deadline, bool needs_epoll, auto& report, auto& hung_up) {
    const auto has_root = [](const Group& group) { return group.ops.has_root(); };
    if (!needs_epoll && !watches_deaths() && std::ranges::count_if(groups_, has_root) == 1) {
      return std::ranges::find_if(groups_, has_root)->ops.parker().park(deadline);
    }
    const OnExit finish([this] { finish_park(); });
    if (prepare_park_in_epoll()) {
      with_park_hooks<Platform>([&] { poll(deadline, report, hung_up); });
    } else {
      poll(kAlready, report, hung_up);  // Or a storm of wakes would starve the descriptors.
    }
  }

  // Returns false if a waker has come already.
  bool prepare_park_in_epoll() {
    return std::ranges::all_of(groups_, [this](Group& group) {
      return !group.ops.has_root() || group.ops.parker().prepare_park(wake_fd_of(group));
    });
  }

  void finish_park() noexcept {
    for_each_root([](Group& group) { group.ops.parker().finish_park(); });
  }

 private:
  using Role = typename Poller::Role;

  struct DeathWatch {
    Awaited<Platform>* source = nullptr;
    std::size_t which = 0;
    std::size_t id = 0;
    Descriptor fifo{};
    int next = -1;
  };

  DeathWatch& death_at(int fd) noexcept { return deaths_[static_cast<std::size_t>(fd)]; }

  // Only a FIFO of the thread's own is drained. An eventfd never fills, and the common FIFO is its wakers'
  // job.
  static void for_each_fd(const Group& group, auto visit) {
    const Role role = group.ops.table().shared() ? Role::wake_fifo : Role::eventfd;
    if (group.wake_fd->fd() >= 0) visit(group.wake_fd->fd(), role);
    if (group.wake_fd->common_fd() >= 0) visit(group.wake_fd->common_fd(), Role::eventfd);
  }

  const WakeFd& wake_fd_of(Group& group) {
    if (!group.wake_fd) {
      Members* members = group.ops.table().members;
      group.wake_fd = members != nullptr ? members->borrow_wake_fd() : Runtime<Platform>::borrow_wake_fd();
      OnExit undo([&] { return_wake_fd(group); });
      for_each_fd(group, [this](int fd, Role role) { poller().add(fd, role); });
      undo.dismiss();
    }
    return *group.wake_fd;
  }

  void return_wake_fd(Group& group) noexcept {
    if (group.wake_fd && poller_)
      for_each_fd(group, [this](int fd, Role role) { poller_->remove(fd, role); });
    group.wake_fd.reset();
  }

  std::list<Group> groups_;
  std::vector<DeathWatch> deaths_;  // By descriptor.
  std::size_t death_fifos_ = 0;
  std::optional<Poller> poller_;
};

}  // namespace latchkey::detail
