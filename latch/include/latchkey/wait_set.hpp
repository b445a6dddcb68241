// WaitSet: one thread waits for descriptors, latches, predicates, positions and stop requests at once.
//
//   latchkey::WaitSet set;
//   set.add(shutdown, kShutdown);
//   set.add(socket, latchkey::Io::readable, kSocket);
//   latchkey::Source wal = set.add(replayed.at_least(next), kWal);
//   for (const latchkey::Event& event : set.wait()) handle(event.tag);
//
// It is level-triggered: every wait reports every source that is ready, so none starves another. A wait
// costs a look at each object, and nothing for idle descriptors. A call that throws leaves the set as it was.
// An object must outlive its place in the set, and a descriptor must be removed before it is closed.
#pragma once

#include <latchkey/detail/select/selector.hpp>
#include <latchkey/detail/select/sources.hpp>
#include <latchkey/events.hpp>

#include <unordered_map>

namespace latchkey {

template <class Platform>
class BasicWaitSet {
 public:
  BasicWaitSet() = default;
  BasicWaitSet(BasicWaitSet&&) noexcept = default;
  BasicWaitSet& operator=(BasicWaitSet&&) noexcept = default;

  // Io::closed and Io::error are reported whether or not they are asked for.
  Source add(int fd, Io io, std::uint64_t tag) { return insert({.tag = tag, .fd = fd, .io = io}); }

  template <WaitSource<Platform> What>
  Source add(What&& what, std::uint64_t tag) {
    Entry entry{.tag = tag};
    entry.waitable = box(std::forward<What>(what));
    return insert(std::move(entry));
  }

  void modify(Source source, Io io) {
    Entry& entry = find(source);
    if (entry.waitable) detail::misuse("WaitSet::modify: this source is not a descriptor");
    if (entry.active && entry.io != io) state_->watch.poller().modify(entry.fd, io);
    entry.io = io;
  }

  template <WaitSource<Platform> What>
  void modify(Source source, What&& what) {
    Entry& entry = find(source);
    if (!entry.waitable) detail::misuse("WaitSet::modify: this source is a descriptor");
    std::unique_ptr<Waitable> waitable = box(std::forward<What>(what));
    if (entry.active) {
      interrupt();
      state_->watch.enroll(*waitable);
      state_->watch.withdraw(*entry.waitable);
      state_->objects[entry.position] = waitable.get();
      withdraw_event(entry);
    }
    entry.waitable = std::move(waitable);
    drop_unused_doorbells();
  }

  // A paused source stays in the set, but is neither looked at nor reported.
  void pause(Source source) { deactivate(find(source)); }
  void resume(Source source) { activate(find(source), source.index_); }

  void remove(Source source) {
    Entry& entry = find(source);
    deactivate(entry);
    entry = {.position = std::exchange(state_->first_vacant, source.index_)};
    drop_unused_doorbells();
  }

  Events wait() {
    if (state().objects.empty() && state_->descriptors.empty()) {
      detail::misuse("WaitSet::wait would never return: the set has no source that is not paused");
    }
    return wait_within(detail::kNever);
  }

  // The timed forms return no events on a timeout.
  Events wait_for(const Duration auto& timeout) {
    return wait_within(detail::deadline_after<Platform>(timeout));
  }

  Events wait_until(const TimePoint auto& time) {
    detail::wait_until<Platform>(time, [this](detail::Deadline at) { return !wait_within(at).empty(); });
    return Events(state_->events);
  }

  // For another event loop: call arm(); if it returns true, sleep until native_handle() is readable; then
  // call poll(), which may find nothing. A change to an armed set's objects makes the handle readable.

  [[nodiscard]] int native_handle() { return state().watch.poller().native_handle(); }

  [[nodiscard]] bool arm() {
    State& s = state();
    const auto looking = start_looking(s);
    s.watch.poller().set_alarm(detail::kNever);
    disarm();
    detail::OnExit undo([&s] { s.watch.disarm(); });
    const auto any_ready = [&s] { return std::ranges::any_of(s.objects, &Waitable::ready); };
    if (any_ready()) return false;
    s.watch.arm(s.objects);
    if (any_ready() || !s.watch.doze_in_epoll()) return false;
    s.watch.poller().set_alarm(detail::sooner<Platform>(detail::kNever, s.watch.longest_sleep()));
    undo.dismiss();
    return s.armed = s.lent_to_loop = true;
  }

  Events poll() { return wait_within(detail::kAlready); }

  // Common mistakes. The compiler quotes the line.
  void add(std::integral auto, auto) = delete;  // A descriptor takes three arguments: fd, Io and tag.
  template <class What>
    requires(!WaitSource<What, Platform> && !std::integral<std::remove_cvref_t<What>>)
  void add(What&&, std::uint64_t) = delete;  // Add a Latch, a stop_token, cv.when(pred) or mark.at_least(n).

 private:
  using Waitable = BasicWaitable<Platform>;
  using Role = typename detail::Watch<Platform>::Role;
  static constexpr std::size_t kNowhere = SIZE_MAX;

  struct Entry {
    std::uint64_t serial = 0;  // Zero while the entry is vacant.
    std::uint64_t tag = 0;
    std::unique_ptr<Waitable> waitable{};  // Null for a descriptor.
    int fd = -1;
    Io io = Io::none;
    bool active = false;
    std::size_t position = kNowhere;  // In `objects` while active; the next vacant entry while vacant.
    std::size_t event = kNowhere;     // In `events`, if it was last reported by the last wait.
  };

  struct State {
    detail::MemberId process = detail::Runtime<Platform>::own_table().self;
    // Each set counts from a number of its own, which shows up another set's Source.
    std::uint64_t last_serial = reinterpret_cast<std::uintptr_t>(this) << 16;
    std::vector<Entry> entries;
    std::size_t first_vacant = kNowhere;
    std::vector<Waitable*> objects;  // The active ones, with their entries beside them.
    std::vector<std::size_t> object_entries;
    std::unordered_map<int, std::size_t> descriptors;  // The active ones.
    std::vector<Events::Entry> events;
    bool looking = false;           // A predicate may be running, under which nothing may change.
    bool armed = false;             // By arm(), for another loop.
    bool lent_to_loop = false;      // The handle may be readable for a reason that only a poll clears.
    detail::Watch<Platform> watch;  // Last, so that it disarms while the sources live.
  };

  template <class What>
  static std::unique_ptr<Waitable> box(What&& what) {
    using Boxed = decltype(detail::to_waitable<Platform>(std::forward<What>(what)));
    return std::make_unique<Boxed>(detail::to_waitable<Platform>(std::forward<What>(what)));
  }

  State& state() {
    if (!state_) detail::misuse("this WaitSet has been moved from");
    if (state_->process != detail::Runtime<Platform>::own_table().self) {
      detail::misuse("this WaitSet was inherited through fork, and is the parent's; make a new one");
    }
    if (state_->looking) detail::misuse("this WaitSet is in the middle of a wait: does a predicate use it?");
    return *state_;
  }

  static auto start_looking(State& s) noexcept {
    s.looking = true;
    return detail::OnExit([&s] { s.looking = false; });
  }

  Entry& find(Source source) {
    auto& entries = state().entries;
    if (!source || source.index_ >= entries.size() || entries[source.index_].serial != source.serial_) {
      detail::misuse("this Source is not in this WaitSet: it has been removed, or belongs to another");
    }
    return entries[source.index_];
  }

  Source insert(Entry entry) {
    State& s = state();
    if (s.first_vacant == kNowhere) {
      s.entries.emplace_back();
      s.first_vacant = s.entries.size() - 1;
    }
    const std::size_t index = s.first_vacant;
    activate(entry, index);
    entry.serial = ++s.last_serial;
    s.first_vacant = s.entries[index].position;
    s.entries[index] = std::move(entry);
    return {index, s.entries[index].serial};
  }

  void activate(Entry& entry, std::size_t index) {
    if (entry.active) return;
    if (entry.waitable) {
      activate_object(entry, index);
    } else {
      activate_descriptor(entry, index);
    }
    entry.active = true;
  }

  void activate_object(Entry& entry, std::size_t index) {
    State& s = *state_;
    interrupt();
    s.objects.reserve(s.entries.capacity());
    s.object_entries.reserve(s.entries.capacity());
    s.watch.enroll(*entry.waitable);
    entry.position = s.objects.size();
    s.objects.push_back(entry.waitable.get());
    s.object_entries.push_back(index);
  }

  void activate_descriptor(const Entry& entry, std::size_t index) {
    State& s = *state_;
    const auto known = s.descriptors.try_emplace(entry.fd, index);
    detail::OnExit undo([&] {
      if (known.second) s.descriptors.erase(known.first);
    });
    s.watch.poller().add(entry.fd, Role::source, entry.io);
    undo.dismiss();
    if (known.second) return;
    // epoll took the number again, so the earlier source was closed. Its removal must not undo this one.
    Entry& closed = s.entries[std::exchange(known.first->second, index)];
    closed.active = false;
    closed.fd = -1;
  }

  void deactivate(Entry& entry) {
    State& s = *state_;
    if (entry.active && entry.waitable) {
      interrupt();
      s.watch.withdraw(*entry.waitable);
      s.entries[s.object_entries.back()].position = entry.position;
      s.objects[entry.position] = s.objects.back();
      s.object_entries[entry.position] = s.object_entries.back();
      s.objects.pop_back();
      s.object_entries.pop_back();
    } else if (entry.active) {
      s.watch.poller().remove(entry.fd, Role::source);
      s.descriptors.erase(entry.fd);
    }
    entry.active = false;
    withdraw_event(entry);
  }

  void withdraw_event(const Entry& entry) noexcept {
    auto& events = state_->events;
    if (entry.event < events.size() && events[entry.event].event.source.serial_ == entry.serial) {
      events[entry.event].withdrawn = true;
    }
  }

  void drop_unused_doorbells() {
    state_->watch.drop_doorbells([this](const detail::Table<Platform>& table) {
      return std::ranges::any_of(state_->entries, [&table](const Entry& entry) {
        return entry.waitable && &entry.waitable->table() == &table;
      });
    });
  }

  void disarm() noexcept {
    state_->watch.disarm();
    state_->armed = false;
  }

  // The other loop may sleep on what arm() told it, so send it round again.
  void interrupt() {
    if (!state_->armed) return;
    state_->watch.poller().set_alarm(detail::kAlready);
    disarm();
  }

  void report(std::size_t index, Io io) {
    Entry& entry = state_->entries[index];
    entry.event = state_->events.size();
    state_->events.push_back({{entry.tag, io, {index, entry.serial}}});
  }

  void report_descriptor(int fd, Io io) {
    const auto known = state_->descriptors.find(fd);
    if (known == state_->descriptors.end()) {
      detail::misuse(
          "a descriptor was closed before it was removed from this WaitSet, and a copy keeps it there");
    }
    report(known->second, io);
  }

  // Returns whether there is anything to report.
  bool look_at_objects() {
    State& s = *state_;
    for (std::size_t i = 0; i < s.objects.size(); ++i) {
      if (s.objects[i]->ready()) report(s.object_entries[i], Io::none);
    }
    return !s.events.empty();
  }

  Events wait_within(detail::Deadline deadline) {
    constexpr unsigned kLooksPerPoll = 32;
    State& s = state();
    const auto looking = start_looking(s);
    const auto on_descriptor = [this](int fd, Io io) { report_descriptor(fd, io); };
    const bool has_descriptors = !s.descriptors.empty();
    const bool giving_up = detail::expired<Platform>(deadline);
    s.events.clear();

    const bool was_lent = std::exchange(s.lent_to_loop, false);
    if (was_lent) {
      disarm();
      s.watch.poller().set_alarm(detail::kNever);
    }
    // With only descriptors, the sleep below looks at them.
    if (was_lent || (has_descriptors && (giving_up || !s.objects.empty()))) {
      s.watch.poll(detail::kAlready, on_descriptor);
    }
    if (look_at_objects() || giving_up) return Events(s.events);

    typename Platform::Patience patience(&s);
    unsigned looks = 0;
    const auto look = [&] {
      if (has_descriptors && ++looks % kLooksPerPoll == 0) s.watch.poll(detail::kAlready, on_descriptor);
      return look_at_objects();
    };
    if (s.objects.empty() ||
        !patience.linger(look, deadline, [&s] { return detail::progress_of<Platform>(s.objects); })) {
      detail::sleep_until_found<Platform>(
          s.watch, s.objects, deadline, has_descriptors, [this] { return look_at_objects(); }, on_descriptor);
      patience.after_sleep([&s] {
        return std::ranges::any_of(s.events, [&s](const Events::Entry& reported) {
          const auto& waitable = s.entries[reported.event.source.index_].waitable;
          return waitable && waitable->outpaced();
        });
      });
    }
    return Events(s.events);
  }

  std::unique_ptr<State> state_ = std::make_unique<State>();
};

using WaitSet = BasicWaitSet<Platform>;

}  // namespace latchkey
