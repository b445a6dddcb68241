// Poller: an epoll instance, with timers. It reports each descriptor by its number.
#pragma once

#include <latchkey/io.hpp>
#include <latchkey/platform.hpp>

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string>
#include <vector>

namespace latchkey::detail {

class Poller {
 public:
  enum class Role : std::uint8_t {
    source,      // The user's: reported for as long as it is ready.
    death_fifo,  // Reported once, when it hangs up.
    eventfd,     // The rest only end a wait, and are not reported.
    wake_fifo,
    alarm,
  };

  [[nodiscard]] int native_handle() const noexcept { return epoll_.get(); }

  void add(int fd, Role role, Io io = Io::readable) {
    // A descriptor that was closed before its removal cannot be counted out, so this is an upper bound.
    if (++watched_ > ready_.size()) ready_.resize(2 * watched_);
    if (role != Role::source) own_.resize(std::max(own_.size(), static_cast<std::size_t>(fd) + 1));
    if (!control(EPOLL_CTL_ADD, fd, role, io)) {
      --watched_;
      refuse_watch(errno, fd);
    }
    if (role != Role::source) own_[static_cast<std::size_t>(fd)] = true;
  }

  // Has a source reported once. After that it costs nothing, and may be closed without being removed.
  void watch_once(int fd, Io io) {
    if (ready_.size() < kBatch) ready_.resize(kBatch);
    if (is_own(fd)) refuse_watch(EBADF, fd);
    if (control(EPOLL_CTL_MOD, fd, Role::source, io, EPOLLONESHOT)) return;
    if (errno != ENOENT || !control(EPOLL_CTL_ADD, fd, Role::source, io, EPOLLONESHOT))
      refuse_watch(errno, fd);
  }

  // Undoes watch_once().
  void unwatch(int fd) noexcept {
    if (!is_own(fd)) control(EPOLL_CTL_DEL, fd, Role::source, Io::none);
  }

  // What a descriptor is ready for now.
  static Io look_at(int fd, Io io) {
    static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLRDHUP == EPOLLRDHUP);
    pollfd one{fd, static_cast<short>(to_events(io)), 0};
    uninterrupted(::poll(&one, 1, 0), "poll");
    if (fd < 0 || (one.revents & POLLNVAL) != 0) refuse_watch(EBADF, fd);
    return to_io(static_cast<std::uint32_t>(one.revents));
  }

  void modify(int fd, Io io) {
    if (!is_own(fd) && control(EPOLL_CTL_MOD, fd, Role::source, io)) return;
    const int code = is_own(fd) ? EBADF : errno;
    refuse(code, "cannot change the watch on descriptor " + std::to_string(fd));
  }

  // Fails only for a descriptor that is closed already, which epoll has then dropped itself.
  void remove(int fd, Role role) noexcept {
    if (role == Role::source && is_own(fd)) return;
    if (is_own(fd)) own_[static_cast<std::size_t>(fd)] = false;
    if (control(EPOLL_CTL_DEL, fd, Role::source, Io::none)) --watched_;
  }

  // Makes native_handle() readable at the deadline, and not before.
  void set_alarm(Deadline deadline) {
    Alarm& alarm = alarms_[deadline.clock == CLOCK_REALTIME ? 1 : 0];
    if (deadline.never() && !alarm.set) return;
    if (!alarm.timer) {
      Descriptor timer =
          Descriptor::adopt_or_throw(::timerfd_create(deadline.clock, TFD_CLOEXEC), "timerfd_create");
      add(timer.get(), Role::alarm);
      alarm.timer = std::move(timer);
    }
    // To a timerfd, zero means never.
    const itimerspec when{{}, to_timespec(deadline.never() ? 0 : std::max<Nanos>(deadline.at, 1))};
    checked(::timerfd_settime(alarm.timer.get(), TFD_TIMER_ABSTIME, &when, nullptr), "timerfd_settime");
    alarm.set = !deadline.never();
  }

  // Calls report(fd, role, io) for every source and death FIFO that is ready. May return early.
  template <class Report>
  void wait(Deadline deadline, Report report) {
    const std::size_t count = collect(deadline);
    for (std::size_t i = 0; i < count; ++i) {
      const auto fd = static_cast<int>(ready_[i].data.u64 & UINT32_MAX);
      const auto role = static_cast<Role>(ready_[i].data.u64 >> 32);
      if (role == Role::wake_fifo) drain(fd);
      if (role == Role::source || role == Role::death_fifo) report(fd, role, to_io(ready_[i].events));
    }
  }

 private:
  // Of sources that are watched once. Any more that are ready are left for the next wait.
  static constexpr std::size_t kBatch = 256;

  struct Alarm {
    Descriptor timer;
    bool set = false;
  };

  // A source that was closed before its removal may have left its number to one of the library's own.
  [[nodiscard]] bool is_own(int fd) const noexcept {
    return static_cast<std::size_t>(fd) < own_.size() && own_[static_cast<std::size_t>(fd)];
  }

  [[noreturn]] static void refuse_watch(int code, int fd) {
    const char* why = code == EPERM    ? " (epoll cannot wait for a regular file or a directory)"
                      : code == EEXIST ? " (it is in the set already)"
                                       : "";
    refuse(code, "cannot watch descriptor " + std::to_string(fd) + why);
  }

  bool control(int operation, int fd, Role role, Io io, std::uint32_t flags = 0) noexcept {
    epoll_event event{};
    event.events = to_events(io) | (role == Role::source ? flags : EPOLLET);
    event.data.u64 = std::uint64_t{static_cast<std::uint8_t>(role)} << 32 | static_cast<std::uint32_t>(fd);
    return ::epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  // A peer that has only shut down its sending side still reads, so it means nothing to a writer.
  static std::uint32_t to_events(Io io) noexcept {
    return (io != Io::writable ? EPOLLRDHUP : 0U) | (has(io, Io::readable) ? EPOLLIN : 0U) |
           (has(io, Io::writable) ? EPOLLOUT : 0U);
  }

  static Io to_io(std::uint32_t events) noexcept {
    const auto flag = [events](std::uint32_t mask, Io io) { return (events & mask) != 0 ? io : Io::none; };
    return flag(EPOLLIN, Io::readable) | flag(EPOLLOUT, Io::writable) |
           flag(EPOLLHUP | EPOLLRDHUP, Io::closed) | flag(EPOLLERR, Io::error);
  }

  std::size_t collect(Deadline deadline) {
    if (deadline.never()) return collect_for(-1);
    const Nanos left = time_left<Platform>(deadline);
    if (left == 0) return collect_for(0);
    if (deadline.clock == CLOCK_REALTIME) {  // Only a timer follows the wall clock when it is set.
      set_alarm(deadline);
      const std::size_t count = collect_for(-1);
      set_alarm({kForever, CLOCK_REALTIME});
      return count;
    }
    // epoll counts whole milliseconds. The caller comes back for the rest, which ppoll can time.
    if (const Nanos whole = left / kMillisecond; whole > 0) {
      return collect_for(static_cast<int>(std::min<Nanos>(whole, INT_MAX)));
    }
    pollfd self{epoll_.get(), POLLIN, 0};
    const timespec timeout = to_timespec(left);
    return uninterrupted(::ppoll(&self, 1, &timeout, nullptr), "ppoll") > 0 ? collect_for(0) : 0;
  }

  std::size_t collect_for(int milliseconds) {
    const auto room = static_cast<int>(ready_.size());
    return uninterrupted(::epoll_wait(epoll_.get(), ready_.data(), room, milliseconds), "epoll_wait");
  }

  static std::size_t uninterrupted(int result, std::string_view call) {
    return result < 0 && errno == EINTR ? 0 : static_cast<std::size_t>(checked(result, call));
  }

  Descriptor epoll_ = Descriptor::adopt_or_throw(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  std::array<Alarm, 2> alarms_;  // On the monotonic clock and the wall clock.
  std::vector<epoll_event> ready_{8};
  std::vector<bool> own_;  // By number: all but the sources.
  std::size_t watched_ = 0;
};

}  // namespace latchkey::detail
