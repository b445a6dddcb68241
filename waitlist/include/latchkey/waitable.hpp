// Waitable: a condition that a WaitSet or wait_any can wait for.
//
// ConditionVariable::when(), Watermark::at_least(), Peer::exited() and Region::membership_changed() return
// one. It is a small value that refers to its object, and does nothing until it is waited for.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>

namespace latchkey {

template <class Platform>
class BasicWaitable {
 public:
  virtual ~BasicWaitable() = default;

  // Looks once, without blocking.
  [[nodiscard]] virtual bool ready() = 0;

  // The rest is for the library's waits.

  [[nodiscard]] virtual detail::WaitSubject subject() const noexcept = 0;
  [[nodiscard]] virtual detail::Table<Platform>& table() const {
    return detail::Runtime<Platform>::table_of(subject().object);
  }

  // After arm(), either ready() sees a change or that change wakes the waiter.
  virtual void arm(detail::Waiter<Platform>& /*waiter*/) {}
  virtual void disarm(detail::Waiter<Platform>& /*waiter*/) noexcept {}

  // After a wake: whether the object has gone cold since, which takes about a thousand notifies.
  [[nodiscard]] virtual bool outpaced() const noexcept { return false; }
  // Differs from the last call's result if the object has been notified since.
  [[nodiscard]] virtual std::uint64_t progress() noexcept { return 0; }

  // A process that dies wakes nobody, but a descriptor that it holds open hangs up: its lifeline.
  [[nodiscard]] virtual std::size_t lifelines() const noexcept { return 0; }
  // Empty if it has hung up already.
  virtual detail::Descriptor open_lifeline(std::size_t /*which*/) { return {}; }
  virtual void hung_up(std::size_t /*which*/) noexcept {}

 protected:
  BasicWaitable() = default;
  BasicWaitable(const BasicWaitable&) = default;
  BasicWaitable& operator=(const BasicWaitable&) = default;
};

using Waitable = BasicWaitable<Platform>;

}  // namespace latchkey
