// A doubly linked list of indices, with no checks. ProcList and the wait queues are built on it.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstdint>
#include <optional>

namespace latchkey::detail {

// An index plus one, so that zeroed memory links to nothing.
using Link = std::uint32_t;

inline std::optional<std::uint32_t> index_of(Link link) noexcept {
  return link != 0 ? std::optional(link - 1) : std::nullopt;
}

template <class Platform>
struct Links {
  typename Platform::template Plain<Link> before{};
  typename Platform::template Plain<Link> after{};
};

// In each call, links_at(index) gives that index's Links.
template <class Platform>
struct IndexList {
  typename Platform::template Plain<Link> head{};
  typename Platform::template Plain<Link> tail{};

  void insert(auto links_at, std::uint32_t index, Link before, Link after) {
    links_at(index).before = before;
    links_at(index).after = after;
    (before != 0 ? links_at(before - 1).after : head) = index + 1;
    (after != 0 ? links_at(after - 1).before : tail) = index + 1;
  }

  void remove(auto links_at, std::uint32_t index) {
    const Link before = links_at(index).before;
    const Link after = links_at(index).after;
    (before != 0 ? links_at(before - 1).after : head) = after;
    (after != 0 ? links_at(after - 1).before : tail) = before;
  }

  void clear() noexcept {
    head = 0;
    tail = 0;
  }
};

}  // namespace latchkey::detail
