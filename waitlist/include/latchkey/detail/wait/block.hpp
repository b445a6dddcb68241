// Blocking a thread: the one loop in which every wait parks, and its use for a single source.
#pragma once

#include <latchkey/detail/runtime/runtime.hpp>
#include <latchkey/detail/wait/adaptive_spin.hpp>
#include <latchkey/detail/wait/parker.hpp>
#include <latchkey/detail/wait/until.hpp>
#include <latchkey/detail/wait/wait_op.hpp>

namespace latchkey::detail {

// start() queues what is not queued, and resume(giving_up) looks. Each returns whether the wait is complete,
// and so does this. `until` is read before each look, so a wait that gives up has had a last look since.
template <class Platform>
bool park_until_complete(const Until<Platform>& until, auto start, auto park, auto resume) {
  while (!start()) {
    park();
    const bool giving_up = until.reached();
    if (resume(giving_up)) return true;
    if (giving_up) return false;
  }
  return true;
}

// One thread's WaitOp on one source, with its Parker and its stop token.
template <class Platform>
class ThreadWait {
 public:
  ThreadWait(Awaited<Platform>& source, const Until<Platform>& until)
      : source_(source), until_(until), op_(Waiter<Platform>(source.table())) {
    op_.waiter().write_note(source.subject());
    if (until.stop() != nullptr) stop_.emplace(*until.stop(), parker());
  }
  ThreadWait(const ThreadWait&) = delete;
  ThreadWait& operator=(const ThreadWait&) = delete;

  // Until it is off the queue, a request to stop must find its callback.
  ~ThreadWait() { op_.cancel(); }

  [[nodiscard]] Parker<Platform> parker() const noexcept { return Parker<Platform>(op_.waiter()); }

  bool start() {
    return stop_ ? stop_->unless_stopped([this] { return op_.start(source_); }) : op_.start(source_);
  }
  bool resume(auto complete) { return op_.resume(complete); }

  // A second look ends this early, and leaves the wait its place in the queue.
  void park(bool cancellable = false) const {
    parker().park(sooner<Platform>(until_.deadline(), op_.waiter().longest_park()), cancellable);
  }

 private:
  // A request to stop is a notification: once it has returned, the object may be destroyed. So it waits for
  // an enqueue that is under way, and prevents later ones.
  class StopListener {
   public:
    StopListener(const typename Platform::StopToken& token, Parker<Platform> parker)
        : parker_(parker), callback_(token, OnStop{this}) {}

    bool unless_stopped(auto enqueue) {
      const OnExit done([this] { flags_.fetch_and(kStopped, std::memory_order_release); });
      return (flags_.fetch_or(kEnqueuing, std::memory_order_relaxed) & kStopped) != 0 || enqueue();
    }

   private:
    static constexpr unsigned kStopped = 1;
    static constexpr unsigned kEnqueuing = 2;

    struct OnStop {
      void operator()() const noexcept {
        self->flags_.fetch_or(kStopped, std::memory_order_relaxed);
        for (typename Platform::Backoff backoff; self->flags_.load(std::memory_order_acquire) != kStopped;) {
          backoff.pause();
        }
        self->parker_.set_waiting(false);
        self->parker_.unpark();
      }
      StopListener* self;
    };

    typename Platform::template Atomic<unsigned> flags_{0};
    Parker<Platform> parker_;
    typename Platform::template StopCallback<OnStop> callback_;
  };

  Awaited<Platform>& source_;
  const Until<Platform>& until_;
  WaitOp<Platform> op_;
  std::optional<StopListener> stop_;
};

template <class Platform>
[[gnu::noinline]] bool park_until_complete(Awaited<Platform>& source, const Until<Platform>& until) {
  ThreadWait<Platform> wait(source, until);
  const auto resume = [&](bool /*giving_up*/ = false) {
    return wait.resume([&](bool /*woken*/) { return source.try_complete(); });
  };
  return park_until_complete(until, [&] { return wait.start() && resume(); }, [&] { wait.park(); }, resume);
}

// Spins, and then calls park(). Returns whether look() or park() came true. The caller has looked once.
template <class Platform>
[[gnu::always_inline]] inline bool spin_then_park(const void* object, const Until<Platform>& until, auto look,
                                                  auto park) {
  if (until.reached()) return look();
  // While it only spins, notifiers do not know of it and stay on their fast path.
  typename Platform::Spin spin(object);
  bool complete = false;
  const auto done = [&] {
    const bool stopped = until.stopped();
    complete = look();
    return complete || stopped;
  };
  return spin.spin_before_park(done, until.deadline()) ? complete : park();
}

// Waits until the source completes, and returns whether it has. The caller has looked once.
template <class Platform, class Source>
  requires std::derived_from<std::remove_reference_t<Source>, Awaited<Platform>>
bool block(Source&& source, const Until<Platform>& until) {
  return spin_then_park(
      source.subject().object, until, [&] { return source.try_complete(); },
      [&] { return park_until_complete(source, until); });
}

}  // namespace latchkey::detail
