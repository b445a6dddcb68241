// Runs a WaitSet inside a libuv loop.
#pragma once

#include <latchkey/wait_set.hpp>

#include <uv.h>

#include <functional>
#include <system_error>

// Calls handle(event) on the loop's thread until it returns false. The driver must outlive uv_run().
class LibuvDriver {
 public:
  LibuvDriver(uv_loop_t& loop, latchkey::WaitSet& set, std::function<bool(const latchkey::Event&)> handle)
      : set_(set), handle_(std::move(handle)) {
    if (const int error = uv_poll_init(&loop, &readable_, set.native_handle())) {
      throw std::system_error(-error, std::generic_category(), "uv_poll_init");
    }
    uv_idle_init(&loop, &again_);
    readable_.data = again_.data = this;
    uv_poll_start(&readable_, UV_READABLE, [](uv_poll_t* poll, int, int) { driver_of(poll).dispatch(); });
    arm();
  }
  LibuvDriver(const LibuvDriver&) = delete;
  LibuvDriver& operator=(const LibuvDriver&) = delete;

 private:
  static LibuvDriver& driver_of(const auto* handle) { return *static_cast<LibuvDriver*>(handle->data); }

  // An active idle handle keeps the loop from sleeping, and lets its other work have a turn.
  void arm() {
    if (set_.arm()) {
      uv_idle_stop(&again_);
    } else {
      uv_idle_start(&again_, [](uv_idle_t* idle) { driver_of(idle).dispatch(); });
    }
  }

  void dispatch() {
    for (const latchkey::Event& event : set_.poll()) {
      if (handle_(event)) continue;
      uv_close(reinterpret_cast<uv_handle_t*>(&readable_), nullptr);
      uv_close(reinterpret_cast<uv_handle_t*>(&again_), nullptr);
      return;
    }
    arm();
  }

  latchkey::WaitSet& set_;
  std::function<bool(const latchkey::Event&)> handle_;
  uv_poll_t readable_{};
  uv_idle_t again_{};
};
