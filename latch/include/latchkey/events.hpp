// What a WaitSet hands out: a Source for each thing added, and Events from each wait.
#pragma once

#include <latchkey/io.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <vector>

namespace latchkey {

template <class Platform>
class BasicWaitSet;

// Names one source of one WaitSet, until it is removed. A default-constructed one names none.
class Source {
 public:
  Source() = default;
  explicit operator bool() const noexcept { return serial_ != 0; }
  friend bool operator==(Source, Source) = default;

 private:
  template <class Platform>
  friend class BasicWaitSet;
  Source(std::size_t index, std::uint64_t serial) noexcept : index_(index), serial_(serial) {}

  std::size_t index_ = 0;
  std::uint64_t serial_ = 0;
};

// What a source is added with: a number, or a value of any enum.
class SourceTag {
 public:
  constexpr SourceTag(std::uint64_t number) noexcept : number_(number) {}
  template <class Enum>
    requires std::is_enum_v<Enum>
  constexpr SourceTag(Enum value) noexcept : number_(static_cast<std::uint64_t>(value)) {}

 private:
  template <class Platform>
  friend class BasicWaitSet;
  std::uint64_t number_;
};

struct Event {
  // The tag as the enum with which it was added.
  template <class Enum>
    requires std::is_enum_v<Enum>
  [[nodiscard]] Enum tag_as() const noexcept {
    return static_cast<Enum>(tag);
  }

  std::uint64_t tag = 0;
  Io io = Io::none;  // None unless the source is a descriptor.
  Source source;
};

// The events of one wait, valid until the set's next. A loop over them skips those whose source has been
// removed, paused or given another Waitable since, so a handler may do any of that.
class Events {
  struct Entry {
    Event event;
    bool withdrawn = false;
  };

 public:
  class Iterator {
   public:
    using iterator_concept = std::forward_iterator_tag;
    using iterator_category = std::forward_iterator_tag;
    using value_type = Event;
    using difference_type = std::ptrdiff_t;
    using pointer = const Event*;
    using reference = const Event&;

    Iterator() = default;
    reference operator*() const noexcept { return at_->event; }
    pointer operator->() const noexcept { return &at_->event; }
    Iterator& operator++() noexcept { return *this = Iterator(at_ + 1, end_); }
    Iterator operator++(int) noexcept {
      const Iterator was = *this;
      ++*this;
      return was;
    }
    friend bool operator==(Iterator, Iterator) = default;

   private:
    friend Events;
    Iterator(const Entry* at, const Entry* end) noexcept : at_(at), end_(end) {
      while (at_ != end_ && at_->withdrawn) ++at_;
    }

    const Entry* at_ = nullptr;
    const Entry* end_ = nullptr;
  };
  using value_type = Event;
  using const_iterator = Iterator;

  Events() = default;

  [[nodiscard]] Iterator begin() const noexcept { return {begin_, end_}; }
  [[nodiscard]] Iterator end() const noexcept { return {end_, end_}; }

  // These count every event that the wait returned, withdrawn since or not.
  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end_ - begin_); }
  [[nodiscard]] const Event& front() const noexcept { return begin_->event; }
  const Event& operator[](std::size_t i) const noexcept { return begin_[i].event; }

 private:
  template <class Platform>
  friend class BasicWaitSet;
  explicit Events(const std::vector<Entry>& entries) noexcept
      : begin_(entries.data()), end_(entries.data() + entries.size()) {}

  const Entry* begin_ = nullptr;
  const Entry* end_ = nullptr;
};

}  // namespace latchkey

// size() counts the events that a loop skips.
template <>
inline constexpr bool std::ranges::disable_sized_range<latchkey::Events> = true;
