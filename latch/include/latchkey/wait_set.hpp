// WaitSet: one thread waits for descriptors, latches, predicates, positions and stop requests at once.
//
//   latchkey::WaitSet set;
//   set.add(shutdown, kShutdown);
//   set.add(socket, latchkey::Io::readable, kSocket);
//   latchkey::Source wal = set.add(replayed.at_least(next), kWal);
//   for (const latchkey::Event& event : set.wait()) handle(event.tag);
//
// It is level-triggered: every wait reports every source that is ready, so none starves another. Sources stay
// queued from one wait to the next, so a wait looks only at predicates and at what has changed, unless it is
// about to return nothing. A call that throws leaves the set as it was.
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

  // Io::closed and Io::error are reported unasked. For Io::writable alone, a peer that still reads is not
  // closed.
  Source add(int fd, Io io, SourceTag tag) { return insert({.tag = tag.number_, .fd = fd, .io = io}); }

  template <WaitSource<Platform> What>
  Source add(What&& what, SourceTag tag) {
    Entry entry{.tag = tag.number_};
    entry.waitable = box(std::forward<What>(what));
    return insert(std::move(entry));
  }

  void modify(Source source, Io io) {
    Entry& entry = find(source);
    if (entry.waitable) detail::misuse("WaitSet::modify: this source is not a descriptor");
    if (entry.active && entry.io != io) state_->selector.poller().modify(entry.fd, io);
    entry.io = io;
  }

  template <WaitSource<Platform> What>
  void modify(Source source, What&& what) {
    Entry& entry = find(source);
    if (!entry.waitable) detail::misuse("WaitSet::modify: this source is a descriptor");
    std::unique_ptr<Waitable> waitable = box(std::forward<What>(what));
    if (entry.active) {
      interrupt();
      state_->selector.assign(source.index_, waitable.get());
      withdraw_event(entry);
    }
    entry.waitable = std::move(waitable);
  }

  // A paused source stays in the set, but is neither looked at nor reported.
  void pause(Source source) { deactivate(find(source), source.index_); }
  void resume(Source source) { activate(find(source), source.index_); }

  void remove(Source source) {
    Entry& entry = find(source);
    deactivate(entry, source.index_);
    entry = {.next_vacant = std::exchange(state_->first_vacant, source.index_)};
  }

  Events wait() {
    if (state().selector.empty() && state_->descriptors.empty()) {
      detail::misuse("WaitSet::wait would never return: the set has no source that is not paused");
    }
    return wait_within({});
  }

  // The timed forms return no events on a timeout.
  [[nodiscard]] Events wait_for(const Duration auto& timeout) { return wait_within({timeout}); }
  [[nodiscard]] Events wait_until(const TimePoint auto& time) { return wait_within({time}); }

  // For another event loop: call arm(); if it returns true, sleep until native_handle() is readable; then
  // call poll(), which may find nothing. A change to an armed set's objects makes the handle readable.

  [[nodiscard]] int native_handle() { return state().selector.poller().native_handle(); }

  [[nodiscard]] bool arm() {
    State& s = state();
    const auto in_use = begin_use(s);
    s.armed = false;
    s.armed = s.selector.arm([&s] { return s.selector.look(/*everywhere=*/false, [](std::size_t) {}); });
    s.lent_to_loop |= s.armed;
    return s.armed;
  }

  Events poll() { return wait_within({detail::kAlready}); }

  // Common mistakes. The compiler quotes the line.
  void add(std::integral auto, auto) = delete;  // A descriptor takes three arguments: fd, Io and tag.
  template <class What>
    requires(!WaitSource<What, Platform> && !std::integral<std::remove_cvref_t<What>>)
  void add(What&&, SourceTag) = delete;  // Add a Latch, a stop_token, cv.when(pred) or mark.at_least(n).
  void wait_for(const TimePoint auto&) = delete;   // A time point goes with wait_until.
  void wait_until(const Duration auto&) = delete;  // A duration goes with wait_for.

 private:
  using Waitable = detail::Awaited<Platform>;
  using Runtime = detail::Runtime<Platform>;
  using Role = typename Platform::Poller::Role;
  static constexpr std::size_t kNowhere = SIZE_MAX;

  struct Entry {
    std::uint64_t serial = 0;  // Zero while the entry is vacant.
    std::uint64_t tag = 0;
    std::unique_ptr<Waitable> waitable{};  // Null for a descriptor.
    int fd = -1;
    Io io = Io::none;
    bool active = false;
    std::size_t next_vacant = kNowhere;
    std::size_t event = kNowhere;  // In `events`, if it was last reported by the last wait.
  };

  struct State {
    detail::MemberId process = Runtime::own_table().self;
    // Each set counts from a number of its own, which shows up another set's Source.
    std::uint64_t last_serial = reinterpret_cast<std::uintptr_t>(this) << 16;
    std::vector<Entry> entries;
    std::size_t first_vacant = kNowhere;
    std::unordered_map<int, std::size_t> descriptors;  // The active ones.
    std::vector<Events::Entry> events;
    std::atomic<std::int32_t> user{
        0};                     // The thread in a wait. A predicate may be running, so nothing may change.
    bool armed = false;         // By arm(), for another loop.
    bool lent_to_loop = false;  // The handle may be readable for a reason that only a poll clears.
    detail::Selector<Platform>
        selector;  // Its ids are indices of entries. Last, so that the sources outlive it.
  };

  template <class What>
  static std::unique_ptr<Waitable> box(What&& what) {
    using Boxed = decltype(detail::to_waitable<Platform>(std::forward<What>(what)));
    return std::make_unique<Boxed>(detail::to_waitable<Platform>(std::forward<What>(what)));
  }

  State& state() {
    if (!state_) detail::misuse("this WaitSet has been moved from");
    if (state_->process != Runtime::own_table().self) {
      detail::misuse("this WaitSet was inherited through fork, and is the parent's; make a new one");
    }
    if (const std::int32_t user = state_->user.load(std::memory_order_relaxed)) {
      detail::misuse(
          user == Runtime::thread_id()
              ? "this WaitSet is in the middle of a wait: does a predicate use it?"
              : "two threads use one WaitSet at once; to wake it from another thread, put a Latch in it");
    }
    return *state_;
  }

  static auto begin_use(State& s) noexcept {
    s.user.store(Runtime::thread_id(), std::memory_order_relaxed);
    return detail::OnExit([&s] { s.user.store(0, std::memory_order_relaxed); });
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
    s.first_vacant = s.entries[index].next_vacant;
    s.entries[index] = std::move(entry);
    return {index, s.entries[index].serial};
  }

  void activate(Entry& entry, std::size_t index) {
    if (entry.active) return;
    if (entry.waitable) {
      interrupt();
      state_->selector.assign(index, entry.waitable.get());
    } else {
      activate_descriptor(entry, index);
    }
    entry.active = true;
  }

  void activate_descriptor(const Entry& entry, std::size_t index) {
    State& s = *state_;
    const auto known = s.descriptors.try_emplace(entry.fd, index);
    detail::OnExit undo([&] {
      if (known.second) s.descriptors.erase(known.first);
    });
    s.selector.poller().add(entry.fd, Role::source, entry.io);
    undo.dismiss();
    if (known.second) return;
    // epoll took the number again, so the earlier source was closed. Its removal must not undo this one.
    Entry& closed = s.entries[std::exchange(known.first->second, index)];
    closed.active = false;
    closed.fd = -1;
  }

  void deactivate(Entry& entry, std::size_t index) {
    State& s = *state_;
    if (entry.active && entry.waitable) {
      interrupt();
      s.selector.assign(index, nullptr);
    } else if (entry.active) {
      s.selector.poller().remove(entry.fd, Role::source);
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

  // The other loop may sleep on what arm() told it, so send it round again.
  void interrupt() {
    if (!state_->armed) return;
    state_->selector.poller().set_alarm(detail::kAlready);
    state_->selector.disarm();
    state_->armed = false;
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

  Events wait_within(const detail::Until<Platform>& until) {
    constexpr unsigned kLooksPerPoll = 32;
    State& s = state();
    const auto in_use = begin_use(s);
    const bool has_descriptors = !s.descriptors.empty();
    const auto on_descriptor = [this](int fd, Io io) { report_descriptor(fd, io); };
    const auto on_object = [this](std::size_t index) { report(index, Io::none); };
    const auto look = [&](bool last) {
      s.selector.look(/*everywhere=*/last && s.events.empty(), on_object);
      return !s.events.empty();
    };
    const bool giving_up = until.reached();
    s.events.clear();

    const bool was_lent = std::exchange(s.lent_to_loop, false);
    if (was_lent) {
      s.selector.disarm();
      s.armed = false;
      s.selector.poller().set_alarm(detail::kNever);
    }
    // With only descriptors, the wait below looks at them.
    if (was_lent || (has_descriptors && (giving_up || !s.selector.empty()))) {
      s.selector.poll(detail::kAlready, on_descriptor);
    }
    s.selector.take_second_look();
    if (look(giving_up) || giving_up) return Events(s.events);

    typename Platform::Spin spin(&s);
    const auto look_and_poll = [&, looks = 0U]() mutable {
      if (has_descriptors && ++looks % kLooksPerPoll == 0) s.selector.poll(detail::kAlready, on_descriptor);
      return look(/*last=*/false);
    };
    if (s.selector.empty() || !spin.spin_before_park(look_and_poll, until.deadline())) {
      s.selector.wait(until, has_descriptors, look, on_descriptor);
    }
    return Events(s.events);
  }

  std::unique_ptr<State> state_ = std::make_unique<State>();
};

using WaitSet = BasicWaitSet<Platform>;

}  // namespace latchkey
