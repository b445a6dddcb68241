// What a waiter writes down for waiters() and inspect(). No waker reads it.
#pragma once

#include <latchkey/platform.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <optional>

namespace latchkey {

// What a waiter waits for.
enum class WaitKind : std::uint8_t {
  latch,
  condition_variable,
  watermark,
  stop,
  peer,
  membership,
  descriptors,
  lock,
  removal,
  shared_lock,
  semaphore,
  countdown,
  barrier,
  send,
  receive
};

namespace detail {

inline constexpr std::size_t kLongestLabel = 96;

// For a slot that serves only to park on.
inline constexpr auto kNoSubject = static_cast<WaitKind>(UINT8_MAX);

struct WaitSubject {
  WaitKind kind;
  const void* object = nullptr;
  std::uint64_t target = 0;
};

// For the root of a Reactor's slots. Each slot below it is a wait of its own, with its own time and label.
inline constexpr WaitSubject kSeparateWaits{kNoSubject, nullptr, 1};

struct NotedSubject {
  std::uint64_t offset : 56 = 0;  // Of the object in its table.
  WaitKind kind : 8 {};
  std::uint64_t target = 0;
};

// In a wait on many objects, all but the subject counts only in the slot on which the thread parks.
struct WaitFacts {
  Nanos since = 0;
  NotedSubject subject{};
  std::int32_t thread = 0;
  std::uint32_t label_size = 0;
  std::array<char, kLongestLabel> label{};
};

// One WaitFacts, which its owner writes while anyone reads. `since` is zero while the rest is changing, and
// differs from one wait to the next, so a reader that sees it unchanged has read one wait's facts.
template <class Platform>
class alignas(64) WaitNote {
 public:
  void write(const WaitFacts& facts) noexcept {
    const auto words = std::bit_cast<Words>(facts);
    const std::size_t used = (offsetof(WaitFacts, label) + facts.label_size + 7) / 8;
    erase();
    for (std::size_t i = 1; i < used; ++i) words_[i].store(words[i], std::memory_order_release);
    words_[0].store(words[0], std::memory_order_release);
  }

  void erase() noexcept { words_[0].store(0, std::memory_order_relaxed); }

  [[nodiscard]] std::optional<WaitFacts> read() const noexcept {
    Words words{words_[0].load(std::memory_order_acquire)};
    if (words[0] == 0) return std::nullopt;
    for (std::size_t i = 1; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_acquire);
    if (words_[0].load(std::memory_order_relaxed) != words[0]) return std::nullopt;
    return std::bit_cast<WaitFacts>(words);
  }

 private:
  using Words = std::array<std::uint64_t, sizeof(WaitFacts) / 8>;

  std::array<typename Platform::template Atomic<std::uint64_t>, sizeof(WaitFacts) / 8> words_{};
};

}  // namespace detail
}  // namespace latchkey
