// WordWatch: a wait for an atomic word to change, which takes nothing from it.
//
// It queues in the word's Bucket and then sets a flag in the word. Whoever changes the word sees the flag in
// the same read-modify-write, and so can wake it without touching the object again.
#pragma once

#include <latchkey/detail/queue/bucket.hpp>
#include <latchkey/detail/wait/block.hpp>

namespace latchkey::detail {

template <class Platform>
class WordWatch : public Awaited<Platform> {
 protected:
  using Atomic = typename Platform::template Atomic<std::uint64_t>;

  WordWatch(Atomic& word, std::uint64_t flag) noexcept : word_(&word), flag_(flag) {}

  [[nodiscard]] Atomic& word() const noexcept { return *word_; }

  void enqueue(Waiter<Platform>& waiter) override {
    Bucket<Platform>::enqueue(waiter, word_, WaitMode::observer);
    word_->fetch_or(flag_, std::memory_order_release);
  }

  void cancel(const Waiter<Platform>& waiter, bool /*used_wake*/) noexcept override {
    Bucket<Platform>::cancel(waiter, word_);
  }

 private:
  Atomic* word_;
  std::uint64_t flag_;
};

}  // namespace latchkey::detail
