// What the library and its users get from Linux and the standard library. Each part orders no more memory
// than its documentation promises: a futex and a descriptor order none.
#pragma once

#include "memory.hpp"

#include <latchkey/detail/select/poller.hpp>

#include <algorithm>
#include <optional>

namespace latchkey::model {

using detail::Deadline;

// How often each thread has gone to sleep in a futex or in epoll.
inline std::array<Ghost<unsigned>, kThreads> sleeps;

// What each thread does before it gets a core again, if anything.
inline std::array<std::function<void()>, kThreads> after_futex_wait;

// A bit for each.
inline Ghost<unsigned> dead_threads;

inline void futex_wait(Atomic<std::uint32_t>& word, std::uint32_t expected, Deadline deadline, Where where) {
  const unsigned self = 1U << this_thread();
  engine::step(/*has_effect=*/true);
  if (word.newest(std::memory_order_relaxed, where) != expected) return;
  word.sleepers().edit() |= self;
  ++sleeps[this_thread()].edit();
  engine::sleep_until([&] { return (word.sleepers().peek() & self) == 0; }, deadline, where,
                      [&] { word.sleepers().edit() &= ~self; });
  std::ignore = word.sleepers().get();  // What follows depends on who ended the sleep.
  if (after_futex_wait[this_thread()]) after_futex_wait[this_thread()]();
}

// A slot has only one sleeper. One that died asleep has left its bit behind.
inline long futex_wake(Atomic<std::uint32_t>& word) {
  engine::step(/*has_effect=*/true);
  if (word.sleepers().get() == 0) return 0;
  return (std::exchange(word.sleepers().edit(), 0) & ~dead_threads.get()) != 0 ? 1 : 0;
}

class Mutex {
 public:
  void lock(Where where = Where::current()) {
    while (true) {
      engine::sleep_until([this] { return !held_.peek(); }, detail::kNever, where);
      if (!held_.peek()) return held_.put(true, std::memory_order_acquire);
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  Atomic<bool> held_;
};

class StopSource {
 public:
  class Token {
   public:
    explicit Token(StopSource& source) noexcept : source_(&source) {}
    [[nodiscard]] bool stop_requested() const noexcept {
      return source_->stopped_.load(std::memory_order_acquire);
    }

   private:
    friend StopSource;
    StopSource* source_;
  };

  // One at a time for each source.
  template <class Function>
  class Callback {
   public:
    Callback(const Token& token, Function function) : source_(*token.source_), function_(function) {
      source_.attach(&function_);
    }
    Callback(const Callback&) = delete;
    Callback& operator=(const Callback&) = delete;
    ~Callback() { source_.attach(nullptr); }

   private:
    StopSource& source_;
    std::function<void()> function_;
  };

  Token get_token() noexcept { return Token(*this); }

  void request_stop() {
    mutex_.lock();
    stopped_.store(true, std::memory_order_release);
    if (const std::function<void()>* callback = callback_) (*callback)();
    mutex_.unlock();
  }

 private:
  void attach(const std::function<void()>* callback) {
    mutex_.lock();
    require(callback == nullptr || callback_ == nullptr);
    callback_ = callback;
    if (callback != nullptr && stopped_.newest(std::memory_order_acquire)) (*callback)();
    mutex_.unlock();
  }

  Mutex mutex_;
  Atomic<bool> stopped_;
  Plain<const std::function<void()>*> callback_;
};

// Eventfds, FIFOs and sockets alike: each counts the writes to it, and is never read.
struct Descriptors {
  static constexpr int kSocket = 0;  // For a check's own use. The rest are WakeFds.
  static constexpr int kCount = 4;

  static void write(int fd) {
    engine::step(/*has_effect=*/true);
    ++writes.at(static_cast<std::size_t>(fd)).edit();
  }

  static inline std::array<Ghost<unsigned>, kCount> writes;
};

class Poller {
 public:
  using Role = detail::Poller::Role;

  Poller() { handles[this_thread()] = this; }
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  [[nodiscard]] int native_handle() const noexcept {
    return static_cast<int>(std::ranges::find(handles, this) - handles.begin());
  }

  void add(int fd, Role role, Io /*io*/ = Io::readable) { watched(fd) = {.role = role}; }
  void watch_once(int fd, Io /*io*/) { watched(fd) = {.role = Role::source, .once = true}; }
  void unwatch(int fd) noexcept { watched(fd) = {}; }
  static Io look_at(int fd, Io /*io*/) {
    return Descriptors::writes.at(static_cast<std::size_t>(fd)).get() > 0 ? Io::readable : Io::none;
  }
  void modify(int /*fd*/, Io /*io*/) {}
  void remove(int fd, Role /*role*/) noexcept { watched(fd) = {}; }
  void set_alarm(Deadline deadline) { alarm_ = deadline; }

  template <class Report>
  void wait(Deadline deadline, Report report, Where where = Where::current()) {
    sleep(deadline, where);
    for (int fd = 0; fd < Descriptors::kCount; ++fd) {
      Watched& entry = watched(fd);
      if (!entry.role) continue;
      const unsigned writes = Descriptors::writes[static_cast<std::size_t>(fd)].get();
      if (entry.role != Role::source) {
        entry.writes_seen = writes;  // Edge-triggered.
      } else if (writes > 0) {
        if (entry.once) entry = {};
        report(fd, Role::source, Io::readable);
      }
    }
  }

  // What another event loop does with a WaitSet's handle. That of this thread's newest Poller only.
  static void await_readable(int handle, Where where = Where::current()) {
    handles.at(static_cast<std::size_t>(handle))->sleep(detail::kNever, where);
  }

 private:
  struct Watched {
    std::optional<Role> role;
    unsigned writes_seen = 0;
    bool once = false;
  };

  Watched& watched(int fd) { return watched_.at(static_cast<std::size_t>(fd)); }

  void sleep(Deadline deadline, Where where) {
    const auto readable = [this] {
      for (std::size_t fd = 0; fd < watched_.size(); ++fd) {
        if (watched_[fd].role && Descriptors::writes[fd].peek() > watched_[fd].writes_seen) return true;
      }
      return false;
    };
    if (deadline.at != 0) ++sleeps[this_thread()].edit();
    engine::sleep_until(readable, alarm_.at < deadline.at ? alarm_ : deadline, where);
  }

  static inline std::array<Poller*, kThreads> handles;
  std::array<Watched, Descriptors::kCount> watched_;
  Deadline alarm_;
};

}  // namespace latchkey::model
