// Selector: one thread's wait for any of several sources. WaitSet and wait_any are built on it.
//
// A source is "listed" while it needs looking at: it is new, has fired, was ready, or is polled. The others
// are queued, and stay so from one wait to the next. It parks on a futex when it can, and in epoll when there
// are descriptors or more than one table.
#pragma once

#include <latchkey/detail/select/op_tree.hpp>
#include <latchkey/detail/select/poller.hpp>
#include <latchkey/detail/wait/block.hpp>

#include <list>

namespace latchkey::detail {

template <class Platform>
class Selector {
 public:
  using Source = Awaited<Platform>;
  using Poller = typename Platform::Poller;
  using Role = typename Poller::Role;

  Selector() = default;
  Selector(const Selector&) = delete;
  Selector& operator=(const Selector&) = delete;
  ~Selector() { disarm(); }

  [[nodiscard]] bool empty() const noexcept { return sources_ == 0; }
  Poller& poller() { return poller_ ? *poller_ : poller_.emplace(); }

  // Gives a small number a source, another source, or none. It must not be armed.
  void assign(std::size_t id, Source* source) {
    if (id >= entries_.size()) {
      listed_.reserve(std::bit_ceil(id + 1));
      entries_.resize(id + 1);
    }
    Group* group = source != nullptr ? &join_group(*source) : nullptr;
    OnExit undo([&] { unwatch_deaths(source), leave_group(*group); });
    if (source != nullptr) watch_deaths(*source);
    undo.dismiss();
    unwatch_deaths(entries_[id].source);
    replace(id, source, group);
  }

  // Calls report(id) for each source that is ready, and returns whether any is. A source whose waker is still
  // on its way is found only by looking `everywhere`, which it does if it would otherwise find none.
  bool look(bool everywhere, auto report) {
    collect();
    bool found = false;
    const auto is_ready = [&](std::size_t id) {
      if (!entries_[id].source->try_complete()) return false;
      report(id);
      return found = true;
    };
    for (const std::size_t id : listed_) is_ready(id);
    if (found || !everywhere || listed_.size() == sources_) return found;
    for_each_op([&](std::size_t id) {
      if (entries_[id].listed_at == kNone && is_ready(id)) list(id);
    });
    return found;
  }

  // Lists every source, if it is time to look for wakes that have gone missing.
  void take_second_look() noexcept {
    if (!expired<Platform>(second_look_)) return;
    second_look_ = kNever;
    for_each_op([this](std::size_t id) { list(id); });
  }

  // Parks until found(last) is true or `until` is reached. report(fd, io) is told of the caller's
  // descriptors.
  void wait(const Until<Platform>& until, bool has_descriptors, auto found, auto report) {
    const OnExit done([this] { disarm(); });
    const auto resume = [&](bool giving_up) {
      take_second_look();
      if (found(giving_up)) return true;
      if (!giving_up || !has_descriptors) return false;
      poll(kAlready, report);  // A signal, or a stop of the process, may have ended the sleep long before.
      return found(/*last=*/true);
    };
    park_until_complete(
        until, [&] { return start([&] { return found(/*last=*/false); }); },
        [&] {
          park(sooner<Platform>(until.deadline(), time_left<Platform>(second_look_)), has_descriptors,
               report);
        },
        resume);
  }

  // Has wakers make the poller readable, unless found() is true. Returns whether another loop may sleep.
  bool arm(auto found) {
    poller().set_alarm(kNever);
    disarm();
    OnExit undo([this] { disarm(); });
    take_second_look();
    if (found() || start(found) || !prepare_park_in_epoll()) return false;
    poller().set_alarm(second_look_);
    undo.dismiss();
    return true;
  }

  // Ends a wait. The sources stay queued, but this thread no longer counts as their waiter.
  void disarm() noexcept {
    if (!std::exchange(waiting_, false)) return;
    idle_row_.reset();
    for_each_root([](Group& group) {
      group.ops.parker().finish_park();
      group.ops.parker().set_waiting(false);
      group.ops.root().erase_note();
    });
  }

  void poll(Deadline deadline, auto& report) {
    // A Region that has been closed lends its WakeFds to others, whose wakes this must not drain.
    for (Group& group : groups_) {
      if (group.ops.table().self == 0) return_wake_fd(group);
    }
    poller().wait(deadline, [&](int fd, Role role, Io io) {
      if (role == Role::source) return report(fd, io);
      for (const DeathWatch& watch : death_watches_) {
        if (watch.fifo.get() == fd && has(io, Io::closed)) watch.source->on_hang_up(watch.which);
      }
    });
  }

 private:
  static constexpr std::size_t kNone = OpTree<Platform>::kNone;

  // The sources in one table.
  struct Group {
    OpTree<Platform> ops;
    std::size_t sources = 0;
    std::unique_ptr<WakeFd> wake_fd{};
  };

  struct Entry {
    Source* source = nullptr;
    Group* group = nullptr;
    std::size_t node = kNone;  // In the group's tree, once it has been started.
    std::size_t listed_at = kNone;
  };

  struct DeathWatch {
    Source* source;
    std::size_t which;
    Descriptor fifo;
  };

  void list(std::size_t id) noexcept {
    if (entries_[id].listed_at != kNone) return;
    entries_[id].listed_at = listed_.size();
    listed_.push_back(id);
  }

  void unlist(Entry& entry) noexcept {
    if (entry.listed_at == kNone) return;
    entries_[listed_.back()].listed_at = entry.listed_at;
    listed_[std::exchange(entry.listed_at, kNone)] = listed_.back();
    listed_.pop_back();
  }

  void collect() noexcept {
    for (Group& group : groups_) group.ops.collect([this](std::size_t id) { list(id); });
  }

  static void for_each_op(const Group& group, auto visit) {
    for (std::size_t node = 0; node < group.ops.size(); ++node) {
      if (group.ops.id(node) != kNone) visit(group.ops.id(node));
    }
  }
  void for_each_op(auto visit) {
    for (const Group& group : groups_) for_each_op(group, visit);
  }

  void for_each_root(auto visit) {
    for (Group& group : groups_) {
      if (group.ops.has_root()) visit(group);
    }
  }

  Group& join_group(const Source& source) {
    Table<Platform>& table = source.table();
    auto group = std::ranges::find(groups_, &table, [](const Group& each) { return &each.ops.table(); });
    if (group == groups_.end()) group = groups_.insert(group, Group{OpTree<Platform>(table)});
    ++group->sources;
    ++sources_;
    return *group;
  }

  void replace(std::size_t id, Source* source, Group* group) noexcept {
    Entry& entry = entries_[id];
    unlist(entry);
    if (entry.node != kNone) entry.group->ops.remove(entry.node);
    if (Group* old = std::exchange(entry, {source, group}).group) leave_group(*old);
    if (source != nullptr) list(id);
  }

  void leave_group(Group& group) noexcept {
    --sources_;
    --group.sources;
    // Slots are few in a Region. Giving them all back now and then costs O(1) for each source that has left.
    if (group.ops.size() > group.sources + group.sources / 8 || group.ops.table().self == 0) {
      for_each_op(group, [this](std::size_t id) { entries_[id].node = kNone, list(id); });
      group.ops.clear();
    }
    if (group.sources != 0 || !group.ops.table().shared()) return;
    return_wake_fd(group);
    groups_.remove_if([&group](const Group& each) { return &each == &group; });
  }

  void watch_deaths(Source& source) {
    for (std::size_t which = 0; which < source.death_fifos(); ++which) {
      Descriptor fifo = source.open_death_fifo(which);
      if (!fifo) continue;
      death_watches_.push_back({&source, which, std::move(fifo)});
      poller().add(death_watches_.back().fifo.get(), Role::death_fifo);
    }
  }

  void unwatch_deaths(const Source* source) noexcept {
    std::erase_if(death_watches_, [&](const DeathWatch& watch) {
      if (watch.source == source && poller_) poller_->remove(watch.fifo.get(), Role::death_fifo);
      return watch.source == source;
    });
  }

  // The slots in a Region that has been closed are not this process's any more. Its sources start afresh.
  void leave_closed_regions() {
    const auto is_closed = [](const Group& group) { return group.ops.table().self == 0; };
    for (std::size_t id = 0; id < entries_.size() && std::ranges::any_of(groups_, is_closed); ++id) {
      Source* source = entries_[id].source;
      if (source != nullptr && is_closed(*entries_[id].group)) replace(id, source, &join_group(*source));
    }
  }

  // Queues the listed sources, and returns whether found() is true then.
  bool start(auto found) {
    const bool begins = !std::exchange(waiting_, true);
    if (begins) leave_closed_regions();
    // What has fired up to now is about to be collected, and must not cut the park short.
    if (begins) for_each_root([](Group& group) { group.ops.parker().finish_park(); });
    collect();
    Nanos longest_park = kForever;
    for (const std::size_t id : listed_) {
      Entry& entry = entries_[id];
      OpTree<Platform>& ops = entry.group->ops;
      const bool is_new = entry.node == kNone;
      if (is_new) entry.node = ops.add(id);
      if (is_new && entry.node != 0) ops.op(entry.node).waiter().write_note(entry.source->subject());
      ops.op(entry.node).start(*entry.source);
      longest_park = std::min(longest_park, ops.op(entry.node).waiter().longest_park());
    }
    second_look_ = sooner<Platform>(second_look_, longest_park);
    if (begins) announce_wait();
    if (found()) return true;
    for (std::size_t at = listed_.size(); at-- > 0;) {
      Entry& entry = entries_[listed_[at]];
      if (!entry.source->is_polled() && entry.group->ops.op(entry.node).pending()) unlist(entry);
    }
    return false;
  }

  void announce_wait() {
    for_each_root([this](Group& group) {
      const std::size_t id = group.ops.id(0);
      group.ops.parker().set_waiting(true);
      group.ops.root().write_note(id != kNone ? entries_[id].source->subject() : WaitSubject{kNoSubject});
    });
    // With no source there is still a wait to show in waiters().
    if (empty()) idle_row_.emplace(Runtime<Platform>::own_table()).write_note({WaitKind::descriptors});
  }

  void park(Deadline deadline, bool has_descriptors, auto& report) {
    const auto has_root = [](const Group& group) { return group.ops.has_root(); };
    if (!has_descriptors && death_watches_.empty() && std::ranges::count_if(groups_, has_root) == 1) {
      return std::ranges::find_if(groups_, has_root)->ops.parker().park(deadline);
    }
    const OnExit finish([this] { for_each_root([](Group& group) { group.ops.parker().finish_park(); }); });
    if (prepare_park_in_epoll()) {
      with_park_hooks<Platform>([&] { poll(deadline, report); });
    } else {
      poll(kAlready, report);  // Or a storm of wakes would starve the descriptors.
    }
  }

  // Returns false if a waker has come already.
  bool prepare_park_in_epoll() {
    return std::ranges::all_of(groups_, [this](Group& group) {
      return !group.ops.has_root() || group.ops.parker().prepare_park(wake_fd_of(group));
    });
  }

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

  std::vector<Entry> entries_;  // By id.
  std::vector<std::size_t> listed_;
  std::size_t sources_ = 0;
  std::list<Group> groups_;
  std::vector<DeathWatch> death_watches_;
  std::optional<Poller> poller_;
  std::optional<Waiter<Platform>> idle_row_;
  Deadline second_look_;
  bool waiting_ = false;
};

}  // namespace latchkey::detail
