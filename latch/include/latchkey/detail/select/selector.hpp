// Selector: one thread's wait for any of several sources. WaitSet and wait_any are built on it.
//
// A source is "listed" while it needs looking at: it is new, has fired, was ready, or is polled. The others
// are queued, and stay so from one wait to the next.
#pragma once

#include <latchkey/detail/select/op_forest.hpp>
#include <latchkey/detail/wait/block.hpp>

namespace latchkey::detail {

template <class Platform>
class Selector {
 public:
  using Source = Awaited<Platform>;
  using Poller = typename Platform::Poller;

  Selector() = default;
  Selector(const Selector&) = delete;
  Selector& operator=(const Selector&) = delete;
  ~Selector() { disarm(); }

  [[nodiscard]] bool empty() const noexcept { return sources_ == 0; }
  Poller& poller() { return forest_.poller(); }

  // Gives a small number a source, another source, or none. It must not be armed.
  void assign(std::size_t id, Source* source) {
    if (id >= entries_.size()) {
      listed_.reserve(std::bit_ceil(id + 1));
      entries_.resize(id + 1);
    }
    Group* group = source != nullptr ? &join_group(*source) : nullptr;
    OnExit undo([&] { leave_group(*group); });
    const DeathWatches deaths = source != nullptr ? forest_.watch_deaths(*source, id) : DeathWatches{};
    undo.dismiss();
    forest_.unwatch_deaths(std::exchange(entries_[id].deaths, deaths));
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
          forest_.park(sooner<Platform>(until.deadline(), time_left<Platform>(second_look_)), has_descriptors,
                       report, kPolledAnyway);
        },
        resume);
  }

  // Has wakers make the poller readable, unless found() is true. Returns whether another loop may sleep.
  bool arm(auto found) {
    poller().set_alarm(kNever);
    disarm();
    OnExit undo([this] { disarm(); });
    take_second_look();
    if (found() || start(found) || !forest_.prepare_park_in_epoll()) return false;
    poller().set_alarm(second_look_);
    undo.dismiss();
    return true;
  }

  // Ends a wait. The sources stay queued, but this thread no longer counts as their waiter.
  void disarm() noexcept {
    if (!std::exchange(waiting_, false)) return;
    idle_row_.reset();
    forest_.for_each_root([](Group& group) {
      group.ops.parker().finish_park();
      group.ops.parker().set_waiting(false);
      group.ops.root().erase_note();
    });
  }

  void poll(Deadline deadline, auto& report) { forest_.poll(deadline, report, kPolledAnyway); }

 private:
  using Group = typename OpForest<Platform>::Group;
  static constexpr std::size_t kNone = OpTree<Platform>::kNone;
  // What to do for a source when one of its death FIFOs hangs up.
  static constexpr auto kPolledAnyway = [](std::size_t /*id*/) {};

  struct Entry {
    Source* source = nullptr;
    Group* group = nullptr;
    std::size_t node = kNone;  // In the group's tree, once it has been started.
    std::size_t listed_at = kNone;
    DeathWatches deaths{};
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
    forest_.collect([this](std::size_t id, const WaitOp<Platform>& op) {
      if (!op.pending()) list(id);
    });
  }

  void for_each_op(auto visit) {
    for (const Group& group : forest_.groups()) group.ops.for_each(visit);
  }

  Group& join_group(const Source& source) {
    Group& group = forest_.group_of(source.table());
    ++group.sources;
    ++sources_;
    return group;
  }

  void replace(std::size_t id, Source* source, Group* group) noexcept {
    Entry& entry = entries_[id];
    unlist(entry);
    if (entry.node != kNone) entry.group->ops.remove(entry.node);
    if (Group* old = std::exchange(entry, {.source = source, .group = group, .deaths = entry.deaths}).group)
      leave_group(*old);
    if (source != nullptr) list(id);
  }

  void leave_group(Group& group) noexcept {
    --sources_;
    --group.sources;
    // Slots are few in a Region. Giving them all back now and then costs O(1) for each source that has left.
    if (group.ops.size() > group.sources + group.sources / 8 || group.is_closed()) {
      group.ops.for_each([this](std::size_t id) { entries_[id].node = kNone, list(id); });
      group.ops.clear();
    }
    if (group.sources == 0 && group.ops.table().shared()) forest_.drop(group);
  }

  // The slots in a Region that has been closed are not this process's any more. Its sources start afresh.
  void leave_closed_regions() {
    for (std::size_t id = 0; id < entries_.size() && std::ranges::any_of(forest_.groups(), &Group::is_closed);
         ++id) {
      Source* source = entries_[id].source;
      if (source != nullptr && entries_[id].group->is_closed()) replace(id, source, &join_group(*source));
    }
  }

  // Queues the listed sources, and returns whether found() is true then.
  bool start(auto found) {
    const bool begins = !std::exchange(waiting_, true);
    if (begins) leave_closed_regions();
    // What has fired up to now is about to be collected, and must not cut the park short.
    if (begins) forest_.finish_park();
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
    forest_.for_each_root([this](Group& group) {
      const std::size_t id = group.ops.id(0);
      group.ops.parker().set_waiting(true);
      group.ops.root().write_note(id != kNone ? entries_[id].source->subject() : WaitSubject{kNoSubject});
    });
    // With no source there is still a wait to show in waiters().
    if (empty()) idle_row_.emplace(Runtime<Platform>::own_table()).write_note({WaitKind::descriptors});
  }

  std::vector<Entry> entries_;  // By id.
  std::vector<std::size_t> listed_;
  std::size_t sources_ = 0;
  OpForest<Platform> forest_;
  std::optional<Waiter<Platform>> idle_row_;
  Deadline second_look_;
  bool waiting_ = false;
};

}  // namespace latchkey::detail
