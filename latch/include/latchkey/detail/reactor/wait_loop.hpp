// WaitLoop: drives any number of separate waits on one thread. A Reactor and the Asio adapter each have one.
//
// A wait is in one of these places:
//
//   fresh    It began in this turn, and is on no queue yet. The next turn looks at it after all that have
//            fired. So two coroutines that answer each other never queue, and their notifies stay on the fast
//            path. This takes the place of a thread's spin.
//   queued   Its op has been started. Nothing looks at it until its slot fires, its descriptor or death FIFO
//            is reported, or its timer is due. That timer is for its deadline and for its own second look.
//   ready    One of those has happened, and it has its look in this turn or the next.
//
// A look may take a lock or an item, so a wait is finished at once after the look that completes it.
#pragma once

#include <latchkey/detail/reactor/descriptor_waits.hpp>
#include <latchkey/detail/reactor/latch_waits.hpp>
#include <latchkey/detail/reactor/pending_wait.hpp>

namespace latchkey::detail {

template <class Platform>
class WaitLoop {
 public:
  using Wait = PendingWait<Platform>;

  WaitLoop() = default;
  WaitLoop(const WaitLoop&) = delete;
  WaitLoop& operator=(const WaitLoop&) = delete;

  ~WaitLoop() {
    if (!is_inherited() && user() != 0) die("a Reactor was destroyed inside its own run() or poll()");
    abandon_all();
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  LatchWaits<Platform>& latches() noexcept { return latches_; }
  DescriptorWaits<Platform>& descriptors() noexcept { return descriptors_; }

  // Call before each new wait. Returns false if it must go to add() without a look, so that a coroutine whose
  // waits all complete at once leaves the others their turns.
  [[nodiscard]] bool may_look_at_once() {
    check_thread();
    return user() == 0 || ++looks_at_once_ <= kMostLooksAtOnce;
  }

  // Returns false if the wait has ended already. Then finish() is not called.
  [[nodiscard]] bool add(Wait& wait, bool holds_lock = false) {
    wait.state_ = State::fresh;
    ++size_;
    // A wait with a label of its own is queued now, while that label is the thread's newest. So is one
    // that holds a lock, which it releases only as it queues.
    if (user() != 0 && ((Runtime::label().data() == loop_label_ && !holds_lock) || must_yield(wait)))
        [[likely]] {
      fresh_.append(wait);
      return true;
    }
    if (advance(wait)) return false;
    OnExit undo([&] { remove(wait); });
    if (armed_) keep_armed();
    undo.dismiss();
    return true;
  }

  // Takes a pending wait out, and passes on any wake that it had.
  void cancel(Wait& wait) noexcept {
    if (is_inherited()) {
      forest_.close_poller();
    } else if (user() != 0 && user() != Runtime::thread_id()) {
      die("a coroutine that waits in a running Reactor was destroyed by another thread");
    }
    remove(wait);
  }

  // In another loop: gives a pending wait a look in the next poll().
  void look_soon(Wait& wait) {
    list(wait);
    interrupt();
  }

  void abandon_all() noexcept {
    cancel_all([](Wait& wait) { wait.abandon(); });
  }

  // For a loop that cannot go on, and has no caller to throw to.
  void fail_all(const std::exception_ptr& error) {
    cancel_all([&error](Wait& wait) { wait.error_ = error, wait.finish(); });
  }

  void run() {
    const auto in_use = begin_use();
    while (size_ != 0) {
      if (!has_work()) {
        sleep();
        continue;
      }
      take_turn();
      if (has_descriptors() || !steady_timers_.empty() || !wall_timers_.empty()) keep_time();
    }
  }

  // Returns how many waits it finished.
  std::size_t poll() {
    const auto in_use = begin_use();
    const std::size_t before = finished_;
    // Only a poll clears the handle.
    if (std::exchange(lent_to_loop_, false) || has_descriptors()) poll_descriptors();
    polled_at_ = now_ = Platform::now(CLOCK_MONOTONIC);
    expire_timers();
    for (const Nanos end = now_ + kLongestPoll; has_work(); keep_time()) {
      take_turn();
      if (now_ >= end) break;
    }
    return finished_ - before;
  }

  [[nodiscard]] int native_handle() {
    check_thread();
    return forest_.poller().native_handle();
  }

  [[nodiscard]] bool arm() {
    const auto in_use = begin_use();
    forest_.finish_park();
    if (has_work()) return false;
    drop_idle_groups();
    lent_to_loop_ = true;
    OnExit undo([this] { forest_.finish_park(); });
    if (!forest_.prepare_park_in_epoll()) return false;
    set_alarms();
    undo.dismiss();
    has_new_root_ = false;
    return armed_ = true;
  }

  // Makes the handle readable, and so sends the other loop round again.
  void interrupt() {
    forest_.poller().set_alarm(kAlready);
    steady_alarm_ = kAlready.at;
    lent_to_loop_ = true;
    disarm();
  }

 private:
  using Runtime = detail::Runtime<Platform>;
  using Group = typename OpForest<Platform>::Group;
  using Place = OpPlace<Platform>;
  using State = typename Wait::State;

  static constexpr unsigned kMostLooksAtOnce = 128;
  // While it has work, it asks epoll this often, and poll() returns after this long.
  static constexpr Nanos kPollInterval = 100 * kMicrosecond;
  static constexpr Nanos kLongestPoll = kMillisecond;
  // The clock costs as much as a switch of coroutines, so it is read more rarely while they are brief.
  static constexpr Nanos kBriefWork = 10 * kMicrosecond;
  static constexpr unsigned kLongestStride = 32;
  static constexpr unsigned kSpinsPerPoll = 32;

  static Wait& wait_of(std::size_t id) noexcept {
    return *reinterpret_cast<Wait*>(id);  // NOLINT(performance-no-int-to-ptr)
  }

  // The thread.

  [[nodiscard]] bool is_inherited() const noexcept { return process_ != Runtime::own_table().self; }
  [[nodiscard]] std::int32_t user() const noexcept { return user_.load(std::memory_order_relaxed); }

  void check_thread() const {
    if (is_inherited())
      misuse("this Reactor was inherited through fork, and is the parent's; make a new one");
    if (user() != 0 && user() != Runtime::thread_id()) {
      misuse(
          "two threads use one Reactor at once; to hand it work from another thread, have it await a "
          "Channel");
    }
  }

  // Like a WaitSet, it counts as a waiter of its objects only while it is in use or armed.
  auto begin_use() {
    check_thread();
    if (user() != 0)
      misuse("this Reactor is running already: does one of its coroutines call run, poll or arm?");
    disarm();
    user_.store(Runtime::thread_id(), std::memory_order_relaxed);
    loop_label_ = Runtime::label().data();
    forest_.for_each_root([](Group& group) { group.ops.parker().set_waiting(true); });
    return OnExit([this] {
      user_.store(0, std::memory_order_relaxed);
      if (armed_) return;
      drop_idle_groups();
      forest_.for_each_root([](Group& group) { group.ops.parker().set_waiting(false); });
    });
  }

  void cancel_all(auto end) {
    for (Group& group : forest_.groups()) group.ops.for_each([this](std::size_t id) { list(id); });
    ready_.append_all(fresh_);
    // Newest first, so that a wake is not handed down through all of them.
    while (!ready_.is_alone()) {
      Wait& wait = static_cast<Wait&>(ready_.previous());
      cancel(wait);
      end(wait);
    }
  }

  // Turns.

  // Such a wait might end at once, and its coroutine would then keep the others from their turns.
  [[nodiscard]] bool must_yield(const Wait& wait) const {
    return looks_at_once_ > kMostLooksAtOnce || wait.until().reached();
  }

  void list(Wait& wait) noexcept {
    if (wait.is_alone()) ready_.append(wait);
  }
  void list(std::size_t id) noexcept { list(wait_of(id)); }

  bool has_work() noexcept {
    forest_.collect([this](std::size_t id, const WaitOp<Platform>& op) {
      if (!op.pending() || wait_of(id).stopped()) list(id);
    });
    return !ready_.is_alone() || !fresh_.is_alone();
  }

  void take_turn() {
    ready_.append_all(fresh_);
    while (!ready_.is_alone()) {
      Wait& wait = static_cast<Wait&>(ready_.next());
      wait.unlink();
      ++steps_;
      if (!advance(wait)) continue;
      ++finished_;
      looks_at_once_ = 0;
      wait.finish();
    }
  }

  // One wait.

  // Returns whether the wait has ended, and then it has left the loop.
  [[gnu::always_inline]] bool advance(Wait& wait) {
    bool ended = true;
    if (std::exception_ptr error = capture([&] { ended = look(wait) || give_up_or_queue(wait); })) {
      wait.error_ = std::move(error);
    }
    if (ended) remove(wait);
    return ended;
  }

  // As in WaitOp::resume(), a wake that came after the look began was not the cause.
  bool look(Wait& wait, bool last = false) {
    do {
      const bool woken = wait.state_ == State::queued && !wait.places()[0].op().pending();
      if (!wait.try_complete(last)) return false;
      if (wait.state_ == State::queued) dequeue(wait, /*used_wake=*/woken);
    } while (wait.next_stage());
    return true;
  }

  // Returns whether the wait has ended.
  [[gnu::noinline]] bool give_up_or_queue(Wait& wait) {
    do {
      if (wait.until().reached()) {
        look(wait, /*last=*/true);
        return true;
      }
      if (start(wait) && look(wait)) return true;
    } while (wait.state_ != State::queued);  // That look ended a stage.
    set_timers(wait, wait.until().deadline());
    return false;
  }

  // Returns whether the wait must look again.
  bool start(Wait& wait) {
    const std::span<Place> places = wait.places();
    const auto is_closed = [](const Place& place) { return place.group->is_closed(); };
    if (wait.state_ == State::queued && std::ranges::any_of(places, is_closed)) dequeue(wait);
    if (wait.state_ != State::queued) {
      wait.state_ = State::queued;
      for (std::size_t index = 0; index < places.size(); ++index)
        place(wait, wait.source(index), places[index]);
      wait.attach(*this);
    }
    bool started = false;
    for (std::size_t index = 0; index < places.size(); ++index) {
      started |= places[index].op().start(wait.source(index));
    }
    return started;
  }

  void place(Wait& wait, Awaited<Platform>& source, Place& place) {
    Group& group = forest_.group_of(source.table());
    // The root has no op, since it is looked at in every turn.
    if (group.ops.size() == 0) {
      group.ops.add(OpTree<Platform>::kNone);
      group.ops.root().write_note(kSeparateWaits);
      has_new_root_ = true;
    }
    if (group.is_closed()) group.ops.table().members->require_membership();
    group.ops.parker().set_waiting(user() != 0 || armed_);
    place = {&group, static_cast<std::uint32_t>(group.ops.add(wait.id()))};
    ++group.sources;
    place.op().waiter().write_note(source.subject());
    if (source.death_fifos() != 0) place.deaths = forest_.watch_deaths(source, wait.id());
  }

  // It also undoes a start() that threw half-way.
  void dequeue(Wait& wait, bool used_wake = false) noexcept {
    const std::span<Place> places = wait.places();
    for (const Place& place : places) {
      if (place.group != nullptr) place.op().cancel(used_wake);
    }
    wait.detach(*this);
    for (Place& place : places) {
      if (place.group == nullptr) break;
      forest_.unwatch_deaths(place.deaths);
      place.group->ops.release(place.node);
      --place.group->sources;
      place = {};
    }
    wait.state_ = State::fresh;
  }

  void remove(Wait& wait) noexcept {
    if (wait.state_ == State::queued) dequeue(wait);
    steady_timers_.remove(wait);
    wall_timers_.remove(wait);
    wait.unlink();
    wait.state_ = State::outside;
    --size_;
  }

  // Time.

  void set_timers(Wait& wait, Deadline deadline) {
    Nanos longest_park = kForever;
    for (const Place& place : wait.places())
      longest_park = std::min(longest_park, place.op().waiter().longest_park());
    const bool on_wall = deadline.clock == CLOCK_REALTIME;
    steady_timers_.set(wait, std::min(on_wall ? kForever : deadline.at, second_look_within(longest_park)));
    if (on_wall) wall_timers_.set(wait, deadline.at);
  }

  // Second looks fall on round times, so that one wake serves all the waits that need one.
  static Nanos second_look_within(Nanos interval) noexcept {
    if (interval == kForever) return kForever;
    const auto quarter = static_cast<Nanos>(std::bit_floor(static_cast<std::uint64_t>(interval) / 4 | 1));
    const Nanos step = interval >= kSecond ? kSecond : quarter;
    return (Platform::now(CLOCK_MONOTONIC) + interval) / step * step;
  }

  void expire_timers() noexcept {
    const auto due = [this](Wait& wait) { list(wait); };
    steady_timers_.expire(now_, due);
    if (wall_timers_.empty()) return;
    wall_timers_.expire(Platform::now(CLOCK_REALTIME), due);
    wall_alarm_ = kAlready.at;  // It may have gone off just before the clock was set back.
  }

  // Gives timers and descriptors their turn while there is other work.
  void keep_time() {
    if (steps_ < stride_) return;
    steps_ = 0;
    const Nanos before = std::exchange(now_, Platform::now(CLOCK_MONOTONIC));
    stride_ = now_ - before < kBriefWork ? std::min(2 * stride_, kLongestStride) : 1;
    expire_timers();
    if (now_ - polled_at_ < kPollInterval || !has_descriptors()) return;
    polled_at_ = now_;
    poll_descriptors();
  }

  // Sleeping.

  [[nodiscard]] bool has_descriptors() const noexcept {
    return descriptors_.size() != 0 || forest_.watches_deaths();
  }

  // Calls action(report, hung_up) with the two functions that an OpForest needs.
  void with_reports(auto action) {
    const auto wake = [this](std::size_t id) { list(id); };
    const auto report = [&](int fd, Io io) { descriptors_.report(fd, io, wake); };
    action(report, wake);
  }

  void poll_descriptors() {
    with_reports([this](auto& report, auto& hung_up) { forest_.poll(kAlready, report, hung_up); });
  }

  void sleep() {
    // What has fired up to now is about to be collected, and must not cut the park short.
    forest_.finish_park();
    if (has_work()) return;
    drop_idle_groups();
    const Deadline deadline{steady_timers_.earliest()};
    const Deadline on_wall{wall_timers_.earliest(), CLOCK_REALTIME};
    const auto found_work = [this, spins = 0U]() mutable {
      if (has_descriptors() && ++spins % kSpinsPerPoll == 0) poll_descriptors();
      return has_work();
    };
    typename Platform::Spin spin(this);
    const bool worth_a_spin = size_ > descriptors_.size();
    if (worth_a_spin &&
        spin.spin_before_park(found_work, sooner<Platform>(deadline, time_left<Platform>(on_wall))))
      return;
    set_alarm(wall_alarm_, on_wall);
    with_reports([&](auto& report, auto& hung_up) {
      forest_.park(deadline, descriptors_.size() != 0 || !on_wall.never(), report, hung_up);
    });
    polled_at_ = now_ = Platform::now(CLOCK_MONOTONIC);
    expire_timers();
  }

  // A table with no wait keeps its root and its WakeFd for the next, but not the slots that held a large tree
  // together.
  void drop_idle_groups() noexcept {
    for (auto next = forest_.groups().begin(); next != forest_.groups().end();) {
      Group& group = *next++;
      if (group.sources != 0) continue;
      if (group.is_closed()) {
        forest_.drop(group);
      } else if (group.ops.size() > Platform::kChildren + 1) {
        group.ops.clear();
      }
    }
  }

  // In another loop.

  void set_alarm(Nanos& last, Deadline deadline) {
    if (deadline.at == last && !expired<Platform>(deadline)) return;
    forest_.poller().set_alarm(deadline);
    last = deadline.at;
  }

  void set_alarms() {
    set_alarm(steady_alarm_, {steady_timers_.earliest()});
    set_alarm(wall_alarm_, {wall_timers_.earliest(), CLOCK_REALTIME});
  }

  // The other loop may sleep on what arm() told it, and a wait has been added since.
  void keep_armed() {
    if (has_new_root_) return interrupt();
    if (steady_timers_.earliest() < steady_alarm_ || wall_timers_.earliest() < wall_alarm_) set_alarms();
  }

  void disarm() noexcept {
    if (std::exchange(armed_, false)) forest_.finish_park();
  }

  RingLink ready_;
  RingLink fresh_;
  std::size_t size_ = 0;
  std::size_t finished_ = 0;
  unsigned looks_at_once_ = 0;  // By the coroutine that is running.

  const MemberId process_ = Runtime::own_table().self;
  std::atomic<std::int32_t> user_{0};  // The thread in run(), poll() or arm().
  const char* loop_label_ = nullptr;   // The label that it came in with.

  OpForest<Platform> forest_;
  LatchWaits<Platform> latches_;
  DescriptorWaits<Platform> descriptors_{forest_};
  TimerHeap<Wait, &Wait::steady_timer_> steady_timers_;
  TimerHeap<Wait, &Wait::wall_timer_> wall_timers_;

  Nanos now_ = 0;  // As it was last read.
  Nanos polled_at_ = 0;
  unsigned steps_ = 0;   // Looks since then.
  unsigned stride_ = 1;  // How many of them call for reading it again.

  Nanos steady_alarm_ = kForever;
  Nanos wall_alarm_ = kForever;
  bool armed_ = false;
  bool has_new_root_ = false;  // One that arm() has not prepared.
  bool lent_to_loop_ = false;
};

}  // namespace latchkey::detail
