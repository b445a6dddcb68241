// Runs a WaitSet or a Reactor inside a libuv loop.
#pragma once

#include <latchkey/reactor.hpp>
#include <latchkey/wait_set.hpp>

#include <uv.h>

#include <functional>
#include <system_error>

// The driver must outlive uv_run().
class LibuvDriver {
 public:
  // Calls handle(event) on the loop's thread until it returns false.
  LibuvDriver(uv_loop_t& loop, latchkey::WaitSet& set, std::function<bool(const latchkey::Event&)> handle)
      : LibuvDriver(
            loop, set.native_handle(), [&set] { return set.arm(); },
            [&set, handle = std::move(handle)] {
              for (const latchkey::Event& event : set.poll()) {
                if (!handle(event)) return false;
              }
              return true;
            }) {}

  // Resumes coroutines on the loop's thread until none waits.
  LibuvDriver(uv_loop_t& loop, latchkey::Reactor& reactor)
      : LibuvDriver(
            loop, reactor.native_handle(), [&reactor] { return reactor.pending() != 0 && reactor.arm(); },
            [&reactor] {
              reactor.poll();
              return reactor.pending() != 0;
            }) {}

  LibuvDriver(const LibuvDriver&) = delete;
  LibuvDriver& operator=(const LibuvDriver&) = delete;

 private:
  LibuvDriver(uv_loop_t& loop, int handle, std::function<bool()> may_sleep,
              std::function<bool()> poll_and_go_on)
      : may_sleep_(std::move(may_sleep)), poll_and_go_on_(std::move(poll_and_go_on)) {
    if (const int error = uv_poll_init(&loop, &readable_, handle)) {
      throw std::system_error(-error, std::generic_category(), "uv_poll_init");
    }
    uv_idle_init(&loop, &again_);
    readable_.data = again_.data = this;
    uv_poll_start(&readable_, UV_READABLE, [](uv_poll_t* poll, int, int) { driver_of(poll).dispatch(); });
    arm();
  }

  static LibuvDriver& driver_of(const auto* handle) { return *static_cast<LibuvDriver*>(handle->data); }

  // An active idle handle keeps the loop from sleeping, and lets its other work have a turn.
  void arm() {
    if (may_sleep_()) {
      uv_idle_stop(&again_);
    } else {
      uv_idle_start(&again_, [](uv_idle_t* idle) { driver_of(idle).dispatch(); });
    }
  }

  void dispatch() {
    if (poll_and_go_on_()) return arm();
    uv_close(reinterpret_cast<uv_handle_t*>(&readable_), nullptr);
    uv_close(reinterpret_cast<uv_handle_t*>(&again_), nullptr);
  }

  std::function<bool()> may_sleep_;
  std::function<bool()> poll_and_go_on_;
  uv_poll_t readable_{};
  uv_idle_t again_{};
};
