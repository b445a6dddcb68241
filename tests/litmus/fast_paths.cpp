// For object_code.sh to read.
#include <latchkey/condition_variable.hpp>
#include <latchkey/watermark.hpp>

using latchkey::ConditionVariable;
using latchkey::Watermark;

extern "C" {

void fast_notify_one(ConditionVariable& cv) { cv.notify_one(); }
void fast_notify_all(ConditionVariable& cv) { cv.notify_all(); }
void fast_advance_exclusive(Watermark& mark, std::uint64_t position) { mark.advance_exclusive(position); }

void fast_store_and_notify(std::atomic<int>& value, ConditionVariable& cv) {
  value.store(1, std::memory_order_release);
  cv.notify_all();
}

// The controls, each of which the check must object to.
void elsewhere();
void slow_call() { elsewhere(); }
void slow_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
void slow_exchange(std::atomic<int>& value) { value.exchange(1, std::memory_order_relaxed); }
void slow_advance(Watermark& mark, std::uint64_t position) { mark.advance(position); }
}
