// Waking a thread that also watches a socket.
#include <sys/resource.h>
#include <uv.h>

#include "epoll_channels.hpp"

namespace bench {
namespace {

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

struct EpollChannel : EventfdChannel {
  EpollFollower follower{*this};

  std::uint64_t await(std::uint64_t target) { return follower.await(target); }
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

[[maybe_unused]] const bool kWaitSetsRegistered = [] {
  add_wait_set<WaitSetChannel<1>>("WaitSet");
  add_wait_set<EpollChannel>("eventfd and epoll");
  add_wait_set<LibuvChannel>("libuv async");
  add_sleeping_threads<WatermarkInSets>("epoll", "Watermark");
  add_sleeping_threads<OneEventfd>("epoll", "one eventfd");
  add_sleeping_threads<EventfdEach>("epoll", "an eventfd each");
  add_idle_descriptors<10>();
  add_idle_descriptors<10'000>();
  return true;
}();

}  // namespace
}  // namespace bench
