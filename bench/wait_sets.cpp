// Waking a thread that also watches a socket.
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <uv.h>

#include <array>
#include <latchkey/wait_set.hpp>

#include "channel_workloads.hpp"
#include "eventfd_channel.hpp"
#include "our_channels.hpp"

namespace bench {
namespace {

struct IdleSocket {
  std::array<int, 2> ends{};

  IdleSocket() { socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()); }
  IdleSocket(const IdleSocket&) = delete;
  ~IdleSocket() {
    for (const int end : ends) close(end);
  }
};

template <int kDescriptors>
struct WaitSetChannel : LatchChannel {
  alignas(128) std::vector<IdleSocket> sockets{(kDescriptors + 1) / 2};
  latchkey::WaitSet set;

  WaitSetChannel() {
    set.add(latch, 0);
    for (int i = 0; i < kDescriptors; ++i) set.add(sockets[i / 2].ends[i % 2], latchkey::Io::readable, 1);
  }
  std::uint64_t await(std::uint64_t target) {
    return LatchChannel::await(target, [this] { set.wait(); });
  }
};

// Edge-triggered, which saves reading the eventfd.
struct EpollChannel : EventfdChannel {
  IdleSocket socket;
  int epoll = epoll_create1(EPOLL_CLOEXEC);

  EpollChannel() {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {}};
    for (const int watched : {fd, socket.ends[0]}) epoll_ctl(epoll, EPOLL_CTL_ADD, watched, &event);
  }
  ~EpollChannel() { close(epoll); }

  std::uint64_t await(std::uint64_t target) {
    std::array<epoll_event, 2> events{};
    return EventfdChannel::await(target, [&] { epoll_wait(epoll, events.data(), events.size(), -1); });
  }
};

struct LibuvChannel {
  std::atomic<std::uint64_t> value{0};
  IdleSocket socket;
  uv_loop_t loop{};
  uv_async_t async{};
  uv_poll_t poll{};

  LibuvChannel() {
    uv_loop_init(&loop);
    uv_async_init(&loop, &async, nullptr);
    uv_poll_init(&loop, &poll, socket.ends[0]);
    uv_poll_start(&poll, UV_READABLE, [](uv_poll_t*, int, int) {});
  }
  ~LibuvChannel() {
    uv_walk(&loop, [](uv_handle_t* handle, void*) { uv_close(handle, nullptr); }, nullptr);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
  }
  void publish(std::uint64_t next) {
    value.store(next, std::memory_order_release);
    uv_async_send(&async);
  }
  std::uint64_t await(std::uint64_t target) {
    for (;;) {
      if (const std::uint64_t seen = value.load(std::memory_order_acquire); seen >= target) return seen;
      uv_run(&loop, UV_RUN_ONCE);
    }
  }
};

template <Channel C>
void add_wait_set(const std::string& name) {
  add("set_two_cores", name, [](auto& state) { round_trip<C>(state, {}); });
  add("set_one_core", name, [](auto& state) { round_trip<C>(state, {.answerer = Core::first}); });
  add("set_sparse", name, [](auto& state) { sparse<C>(state, 1); });
}

// A wait that finds its latch set.
template <int kDescriptors>
void add_idle_descriptors() {
  add("set_idle_" + std::to_string(kDescriptors), "WaitSet", [](benchmark::State& state) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    if (files.rlim_max < kDescriptors + 100 || setrlimit(RLIMIT_NOFILE, &files) != 0) {
      return state.SkipWithError("the limit on open files is too low");
    }
    WaitSetChannel<kDescriptors> channel;
    channel.latch.set();
    repeat(state, 64, [&](std::uint64_t) { channel.set.wait(); });
  });
}

[[maybe_unused]] const bool kRegistered = [] {
  add_wait_set<WaitSetChannel<1>>("WaitSet");
  add_wait_set<EpollChannel>("eventfd and epoll");
  add_wait_set<LibuvChannel>("libuv async");
  add_idle_descriptors<10>();
  add_idle_descriptors<10'000>();
  return true;
}();

}  // namespace
}  // namespace bench
