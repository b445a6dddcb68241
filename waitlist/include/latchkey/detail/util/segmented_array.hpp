// An array that grows while other threads use it. Its elements never move, and start as zeroed memory.
#pragma once

#include <latchkey/detail/util/set_once.hpp>

#include <sys/mman.h>

#include <array>
#include <bit>
#include <span>

namespace latchkey::detail {

// Each segment doubles the size. Reserving all addresses at once would count against a limit on locked
// memory.
template <class T>
class SegmentedArray {
 public:
  static constexpr std::size_t kLargest = 1 << 20;

  // The caller has seen a reserve() or attach() that covers the index.
  T& operator[](std::size_t index) const noexcept {
    const auto segment = static_cast<std::size_t>(std::bit_width(index / kFirstSize));
    return segments_[segment].get()[index - start_of(segment)];
  }

  // Maps what is missing of the first `size` elements, for the life of the process.
  void reserve(std::size_t size) {
    for (std::size_t segment = 0; start_of(segment) < size; ++segment) {
      if (segments_[segment].get() != nullptr) continue;
      const std::size_t bytes = (start_of(segment + 1) - start_of(segment)) * sizeof(T);
      void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED) refuse(errno, "cannot map the table of waiters");
      if (segments_[segment].offer(static_cast<T*>(memory)) != memory) ::munmap(memory, bytes);
    }
  }

  // Makes it a view of memory that the caller owns.
  void attach(std::span<T> elements) noexcept {
    for (std::size_t segment = 0; start_of(segment) < elements.size(); ++segment) {
      segments_[segment].offer(&elements[start_of(segment)]);
    }
  }

 private:
  static constexpr std::size_t kFirstSize = 64;

  static constexpr std::size_t start_of(std::size_t segment) noexcept {
    return segment == 0 ? 0 : kFirstSize << (segment - 1);
  }

  std::array<SetOnce<Platform, T*>, std::bit_width(kLargest / kFirstSize)> segments_;
};

}  // namespace latchkey::detail
