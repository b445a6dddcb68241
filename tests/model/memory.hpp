// The model's atomic and plain variables.
#pragma once

#include "engine.hpp"

namespace latchkey::model {

// A std::atomic of an integer, a bool or an enum. Each operation is a step.
template <class T>
class Atomic {
  using Order = std::memory_order;

 public:
  Atomic(T value = {}) noexcept : cell_(engine::make_cell(bits(value))) {}
  Atomic(const Atomic&) = delete;
  Atomic& operator=(const Atomic&) = delete;
  ~Atomic() { engine::destroy(cell_); }

  T load(Order order, Where where = Where::current()) const noexcept {
    engine::step(/*has_effect=*/false);
    return static_cast<T>(engine::load(cell_, order, where));
  }

  void store(T value, Order order, Where where = Where::current()) noexcept {
    engine::step(/*has_effect=*/true);
    engine::store(cell_, bits(value), order, where);
  }

  T exchange(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T) { return value; }, order, where);
  }
  T fetch_add(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T old) { return old + value; }, order, where);
  }
  T fetch_sub(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T old) { return old - value; }, order, where);
  }
  T fetch_and(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T old) { return old & value; }, order, where);
  }
  T fetch_or(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T old) { return old | value; }, order, where);
  }
  T fetch_xor(T value, Order order, Where where = Where::current()) noexcept {
    return update([value](T old) { return old ^ value; }, order, where);
  }

  bool compare_exchange_strong(T& expected, T value, Order success, Order failure,
                               Where where = Where::current()) noexcept {
    engine::step(/*has_effect=*/true);
    if (peek() != expected) {
      expected = newest(failure, where);
      return false;
    }
    engine::exchange(cell_, bits(value), success, where);
    return true;
  }

  bool compare_exchange_strong(T& expected, T value, Order order, Where where = Where::current()) noexcept {
    const Order failure = order == std::memory_order_acq_rel   ? std::memory_order_acquire
                          : order == std::memory_order_release ? std::memory_order_relaxed
                                                               : order;
    return compare_exchange_strong(expected, value, order, failure, where);
  }

  // The rest is for the model's kernel, and takes no step.

  [[nodiscard]] T peek() const noexcept { return static_cast<T>(engine::peek(cell_)); }
  T newest(Order order, Where where = Where::current()) const noexcept {
    return static_cast<T>(engine::load_newest(cell_, order, where));
  }
  void put(T value, Order order, Where where = Where::current()) noexcept {
    engine::exchange(cell_, bits(value), order, where);
  }
  Ghost<unsigned>& sleepers() noexcept { return sleepers_; }  // On it as a futex, a bit for each.

 private:
  static std::uint64_t bits(T value) noexcept { return static_cast<std::uint64_t>(value); }

  T update(auto change, Order order, Where where) noexcept {
    engine::step(/*has_effect=*/true);
    const T old = peek();
    put(static_cast<T>(change(old)), order, where);
    return old;
  }

  engine::CellId cell_;
  Ghost<unsigned> sleepers_;
};

// A variable whose accesses must be ordered. A thread may die before any write to one.
template <class T>
class Plain {
 public:
  Plain(T value = {}) noexcept : value_(value) {}
  Plain(const Plain& other) noexcept : Plain(static_cast<T>(other)) {}
  ~Plain() { engine::destroy(variable_); }

  Plain& operator=(T value) noexcept {
    engine::write(variable_);
    value_ = value;
    return *this;
  }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it reads, then writes.
  Plain& operator=(const Plain& other) noexcept {
    *this = static_cast<T>(other);
    return *this;
  }

  operator T() const noexcept {
    engine::read(variable_);
    return value_;
  }

 private:
  engine::VariableId variable_ = engine::make_variable();
  T value_;
};

}  // namespace latchkey::model
