// Reactor: the pending waits of one thread's coroutines. It supplies waits, and works with any task type.
//
//   Task serve(latchkey::Reactor& reactor, Request request) {
//     const bool reached = co_await reactor.wait_for(5s, replayed.at_least(request.lsn));
//     ...
//   }
//   reactor.run();
//
// A coroutine resumes inside run() or poll(), never inside the call that woke it. It shares an object's queue
// with threads and other processes, and takes a lock or an item only as it resumes: so a wait that times out,
// is cancelled or is destroyed with its coroutine loses nothing. What a predicate throws, or a refusal by the
// system, comes out of that co_await.
//
// All calls, and the destruction of a coroutine that waits, belong to one thread at a time. An object must
// outlive the waits for it. If the Reactor is destroyed first they are cancelled, and their coroutines stay
// suspended, for their owners to destroy.
#pragma once

#include <latchkey/detail/reactor/request.hpp>

#include <coroutine>

namespace latchkey {
namespace detail {

// It may be moved until it is awaited, and is awaited once.
template <class Platform, class Request>
class [[nodiscard("this does nothing without co_await")]] Awaiter final
    : public RequestedWait<Platform, Request> {
 public:
  Awaiter(WaitLoop<Platform>& loop, Request&& request)
      : RequestedWait<Platform, Request>(std::move(request)), loop_(loop) {}
  Awaiter(Awaiter&&) = default;  // NOLINT(performance-noexcept-move-constructor)
  Awaiter& operator=(Awaiter&&) = delete;

  ~Awaiter() {
    if (!this->is_pending()) return;
    loop_.cancel(*this);
    this->discard();
  }

  [[nodiscard]] bool await_ready() {
    if (!this->begin()) misuse("this wait has been awaited already; ask the Reactor for a new one");
    return loop_.may_look_at_once() && this->look_at_once();
  }

  [[nodiscard]] bool await_suspend(std::coroutine_handle<> coroutine) {
    coroutine_ = coroutine;
    return loop_.add(*this, Awaiter::kHoldsLock);
  }

  auto await_resume() { return unwrapped_result<Awaiter::kMayGiveUp>(*this); }

 private:
  void finish() override { coroutine_.resume(); }
  void abandon() noexcept override { this->discard(); }

  WaitLoop<Platform>& loop_;
  std::coroutine_handle<> coroutine_;
};

}  // namespace detail

template <class Platform>
class BasicReactor {
  using Timing = detail::Timing;

  template <class Make, Timing kTiming = Timing::none, class... Arguments>
  auto await(Arguments&&... arguments) {
    return detail::Awaiter(
        loop_, detail::make_request<Platform, Make, kTiming>(std::forward<Arguments>(arguments)...));
  }

 public:
  BasicReactor() = default;
  BasicReactor(const BasicReactor&) = delete;
  BasicReactor& operator=(const BasicReactor&) = delete;

  // Each of these returns something to co_await. Its arguments are a std::stop_token if you like, then the
  // duration of a _for form or the time point of an _until form, and then those named here.

  // (source), for any source of a WaitSet, or (fd, Io). Gives false if the wait gave up, or if a Watermark or
  // a descriptor closed short of what was asked.
  // (cv, held, predicate) releases a HeldLock or a HeldSharedLock while it waits, and has it again whenever
  // the predicate runs and as it resumes, even if it gave up. Gives the predicate's last result.
  auto wait(auto&&... what) { return await<detail::ForSource<Platform>>(decltype(what)(what)...); }
  auto wait_for(auto&&... what) {
    return await<detail::ForSource<Platform>, Timing::duration>(decltype(what)(what)...);
  }
  auto wait_until(auto&&... what) {
    return await<detail::ForSource<Platform>, Timing::time_point>(decltype(what)(what)...);
  }

  // (sources...). Gives the lowest index that is ready, as an optional if there is a time. A stop token that
  // comes first in the untimed form is a source like the others.
  auto wait_any(auto&&... what) { return await<detail::ForAny<Platform>>(decltype(what)(what)...); }
  auto wait_any_for(auto&&... what) {
    return await<detail::ForAny<Platform>, Timing::duration>(decltype(what)(what)...);
  }
  auto wait_any_until(auto&&... what) {
    return await<detail::ForAny<Platform>, Timing::time_point>(decltype(what)(what)...);
  }

  // No more arguments, and no result. With no time left, it only gives the other coroutines a turn.
  auto sleep_for(auto&&... what) {
    return await<detail::ForTime<Platform>, Timing::duration>(decltype(what)(what)...);
  }
  auto sleep_until(auto&&... what) {
    return await<detail::ForTime<Platform>, Timing::time_point>(decltype(what)(what)...);
  }

  // (mutex), for any of the three locks. Gives a HeldLock, which is empty if the wait gave up.
  // (region, mutex) takes over from a dead holder. Gives a RegionGuard, as an optional if it may give up.
  auto lock(auto&&... what) { return await<detail::ForLock<Platform>>(decltype(what)(what)...); }
  auto try_lock_for(auto&&... what) {
    return await<detail::ForLock<Platform>, Timing::duration>(decltype(what)(what)...);
  }
  auto try_lock_until(auto&&... what) {
    return await<detail::ForLock<Platform>, Timing::time_point>(decltype(what)(what)...);
  }

  // (shared_mutex). Gives a HeldSharedLock.
  auto lock_shared(auto&&... what) { return await<detail::ForSharedLock>(decltype(what)(what)...); }
  auto try_lock_shared_for(auto&&... what) {
    return await<detail::ForSharedLock, Timing::duration>(decltype(what)(what)...);
  }
  auto try_lock_shared_until(auto&&... what) {
    return await<detail::ForSharedLock, Timing::time_point>(decltype(what)(what)...);
  }

  // (semaphore) or (semaphore, count). Gives a Permit, as an optional if it may give up.
  auto hold(auto&&... what) { return await<detail::ForHold>(decltype(what)(what)...); }
  auto try_hold_for(auto&&... what) {
    return await<detail::ForHold, Timing::duration>(decltype(what)(what)...);
  }
  auto try_hold_until(auto&&... what) {
    return await<detail::ForHold, Timing::time_point>(decltype(what)(what)...);
  }

  // The same for permits that do not go back by themselves. Gives whether it took them.
  auto acquire(auto&&... what) { return await<detail::ForAcquire>(decltype(what)(what)...); }
  auto try_acquire_for(auto&&... what) {
    return await<detail::ForAcquire, Timing::duration>(decltype(what)(what)...);
  }
  auto try_acquire_until(auto&&... what) {
    return await<detail::ForAcquire, Timing::time_point>(decltype(what)(what)...);
  }

  // (barrier). Gives whether the phase has ended. If it gives up or is destroyed first, it breaks the
  // Barrier.
  auto arrive_and_wait(auto&&... what) { return await<detail::ForBarrier>(decltype(what)(what)...); }
  auto arrive_and_wait_for(auto&&... what) {
    return await<detail::ForBarrier, Timing::duration>(decltype(what)(what)...);
  }
  auto arrive_and_wait_until(auto&&... what) {
    return await<detail::ForBarrier, Timing::time_point>(decltype(what)(what)...);
  }

  // (channel). Gives what Channel::receive() would.
  auto receive(auto&&... what) { return await<detail::ForReceive>(decltype(what)(what)...); }
  auto receive_for(auto&&... what) {
    return await<detail::ForReceive, Timing::duration>(decltype(what)(what)...);
  }
  auto receive_until(auto&&... what) {
    return await<detail::ForReceive, Timing::time_point>(decltype(what)(what)...);
  }

  // (channel, value). Gives what Channel::send() would. It refers to the value, and moves it only if it is
  // sent.
  auto send(auto&&... what) { return await<detail::ForSend>(decltype(what)(what)...); }
  auto send_for(auto&&... what) { return await<detail::ForSend, Timing::duration>(decltype(what)(what)...); }
  auto send_until(auto&&... what) {
    return await<detail::ForSend, Timing::time_point>(decltype(what)(what)...);
  }

  // Resumes coroutines until none waits.
  void run() { loop_.run(); }

  // For another event loop: call arm(); if it returns true, sleep until native_handle() is readable; then
  // call poll(). That does not block, and returns how many times it resumed a coroutine. It returns once none
  // is ready, or after about a millisecond. Other code may begin and destroy waits while the Reactor is
  // armed.

  [[nodiscard]] int native_handle() { return loop_.native_handle(); }
  [[nodiscard]] bool arm() { return loop_.arm(); }
  std::size_t poll() { return loop_.poll(); }

  // How many coroutines wait.
  [[nodiscard]] std::size_t pending() const noexcept { return loop_.size(); }

 private:
  detail::WaitLoop<Platform> loop_;
};

using Reactor = BasicReactor<Platform>;

}  // namespace latchkey
