// Awaited is what a primitive supplies for its waits, and WaitOp is one such wait. A WaitOp never blocks:
// whoever drives it parks on a Parker in between its steps.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>
#include <latchkey/detail/util/on_exit.hpp>
#include <latchkey/waitable.hpp>

namespace latchkey::detail {

template <class Platform>
class Awaited : public BasicWaitable<Platform> {
 public:
  virtual ~Awaited() = default;

  // Looks once. It may take what it finds.
  [[nodiscard]] virtual bool try_complete() = 0;

  // Call once after try_complete() has returned true, and the op has been cancelled. If this returns true,
  // that was only one stage: wait for the source again, with a new op. No source of a WaitSet has stages.
  [[nodiscard]] virtual bool next_stage() { return false; }

  // Afterwards, either try_complete() sees a change or that change fires the waiter's slot.
  virtual void enqueue(Waiter<Platform>& waiter) = 0;
  // Undoes enqueue(). The object may be gone if the slot has fired.
  virtual void cancel(const Waiter<Platform>& waiter, bool /*used_wake*/) noexcept { waiter.unwatch(); }

  [[nodiscard]] virtual WaitSubject subject() const noexcept = 0;
  [[nodiscard]] virtual Table<Platform>& table() const {
    return Runtime<Platform>::table_of(subject().object);
  }

  // Whether it can complete with no slot firing, so that a WaitSet must look at it in every wait.
  [[nodiscard]] virtual bool is_polled() const noexcept { return false; }

  // A process that dies wakes nobody, but a FIFO that it holds open hangs up.
  [[nodiscard]] virtual std::size_t death_fifos() const noexcept { return 0; }
  // Empty if it has hung up already.
  virtual Descriptor open_death_fifo(std::size_t /*which*/) { return {}; }
  virtual void on_hang_up(std::size_t /*which*/) noexcept {}

 protected:
  Awaited() = default;
  Awaited(const Awaited&) = default;
  Awaited& operator=(const Awaited&) = default;
};

template <class Platform>
class WaitOp {
 public:
  explicit WaitOp(Waiter<Platform> waiter) noexcept : waiter_(std::move(waiter)) {}
  WaitOp(WaitOp&&) noexcept = default;
  WaitOp& operator=(WaitOp&&) = delete;
  ~WaitOp() { cancel(); }

  [[nodiscard]] const Waiter<Platform>& waiter() const noexcept { return waiter_; }

  // Whether a change would fire its slot.
  [[nodiscard]] bool pending() const noexcept { return waiter_.is_unwoken(kQueued | kWatching); }

  // Queues it, unless it is in the queue and has not been woken. Returns whether it did, and then the caller
  // must look again before it parks. `source` stays the same until cancel().
  bool start(Awaited<Platform>& source) {
    if (source_ != nullptr && waiter_.is_unwoken(kQueued)) return false;
    source_ = &source;
    OnExit undo([this] { cancel(); });
    source.enqueue(waiter_);
    undo.dismiss();
    return true;
  }

  // Returns whether complete() is true, and then ends the wait. A wake that came after the look began was not
  // the cause, so it goes to the next waiter.
  bool resume(auto complete) {
    const bool woken = !pending();
    if (!complete(woken)) return false;
    cancel(/*used_wake=*/woken);
    return true;
  }

  void cancel(bool used_wake = false) noexcept {
    Awaited<Platform>* source = std::exchange(source_, nullptr);
    if (source != nullptr && waiter_.owns_slot()) source->cancel(waiter_, used_wake);
    waiter_.watch_for_death(false);
  }

 private:
  Waiter<Platform> waiter_;
  Awaited<Platform>* source_ = nullptr;
};

}  // namespace latchkey::detail
