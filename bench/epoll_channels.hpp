// Channels for a crowd whose members each watch a socket too, and so sleep in epoll.
#pragma once

#include <sys/epoll.h>
#include <sys/socket.h>

#include <latchkey/wait_set.hpp>

#include "eventfd_channel.hpp"
#include "our_channels.hpp"
#include "sleeper_workloads.hpp"

namespace bench {

struct IdleSocket {
  std::array<int, 2> ends{};

  IdleSocket() { socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()); }
  IdleSocket(const IdleSocket&) = delete;
  ~IdleSocket() {
    for (const int end : ends) close(end);
  }
};

// An eventfd and an idle socket. Edge-triggered, which saves reading the eventfd.
class EpollFollower {
 public:
  explicit EpollFollower(EventfdChannel& channel) : channel_(channel) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {}};
    for (const int watched : {channel.fd, socket_.ends[0]}) epoll_ctl(epoll_, EPOLL_CTL_ADD, watched, &event);
  }
  EpollFollower(const EpollFollower&) = delete;
  ~EpollFollower() { close(epoll_); }

  std::uint64_t await(std::uint64_t target) {
    std::array<epoll_event, 2> events{};
    return channel_.await(target, [&] { epoll_wait(epoll_, events.data(), events.size(), -1); });
  }

 private:
  EventfdChannel& channel_;
  IdleSocket socket_;
  int epoll_ = epoll_create1(EPOLL_CLOEXEC);
};

// One write wakes every epoll that watches the eventfd.
struct OneEventfd : EventfdChannel {
  EpollFollower follower(int /*number*/) { return EpollFollower(*this); }
};

struct EventfdEach {
  std::array<EventfdChannel, kMostSleepers> channels;
  int count = 0;

  void expect(int sleepers) { count = sleepers; }
  void publish(std::uint64_t next) {
    for (int number = 0; number < count; ++number) channels[number].publish(next);
  }
  EpollFollower follower(int number) { return EpollFollower(channels[number]); }
};

struct WatermarkInSets : WatermarkChannel {
  struct Follower {
    latchkey::Watermark& mark;
    IdleSocket socket{};
    latchkey::WaitSet set{};
    latchkey::Source position =
        (set.add(socket.ends[0], latchkey::Io::readable, 0), set.add(mark.at_least(0), 1));

    std::uint64_t await(std::uint64_t target) {
      set.modify(position, mark.at_least(target));
      set.wait();
      return mark.value();
    }
  };

  Follower follower(int /*number*/) { return {mark}; }
};

}  // namespace bench
