// ProcList: a FIFO of small integers, linked through an array that the caller supplies.
//
//   std::array<latchkey::ProcLink, 64> links{};
//   latchkey::ProcList list;
//   list.push_back(links, 7);
//   while (auto index = list.pop_front(links)) wake(*index);
//
// Every operation is O(1). Neither the list nor a link holds a pointer, so they work wherever they are
// mapped, and both are valid when zeroed. Many lists may share an array; an index is on at most one of them.
// The caller does the locking.
#pragma once

#include <latchkey/detail/util/index_list.hpp>
#include <latchkey/platform.hpp>

#include <concepts>
#include <iterator>

namespace latchkey {

template <class Platform>
class BasicProcList;

template <class Platform>
class BasicProcLink {
 public:
  // Whether it is on any list.
  [[nodiscard]] bool linked() const noexcept { return list_ != 0; }

  // Forgets its list, for use after that list's clear().
  void reset() noexcept { list_ = 0; }

 private:
  friend BasicProcList<Platform>;

  detail::Links<Platform> links_;
  typename Platform::template Plain<std::uint64_t> list_{};
  typename Platform::template Plain<std::uint32_t> lists_begun_{};
};

// An array, span or view whose elements are links or derive from one.
template <class Links, class Platform>
concept LinkArray = requires(Links& links) {
  std::size(links);
  { links[0] } -> std::convertible_to<const BasicProcLink<Platform>&>;
};

template <class Platform>
class BasicProcList {
 public:
  using Index = std::uint32_t;

  [[nodiscard]] bool empty() const noexcept { return ends_.head == 0; }
  [[nodiscard]] std::optional<Index> front() const noexcept { return detail::index_of(ends_.head); }
  [[nodiscard]] std::optional<Index> back() const noexcept { return detail::index_of(ends_.tail); }

  [[nodiscard]] bool contains(const LinkArray<Platform> auto& links, Index index) const {
    return !empty() && index < std::size(links) && at(links, index).list_ == name_;
  }

  // The index after `index`, which must be on this list.
  [[nodiscard]] std::optional<Index> next(const LinkArray<Platform> auto& links, Index index) const {
    require_member(links, index);
    return detail::index_of(at(links, index).links_.after);
  }

  void push_front(LinkArray<Platform> auto&& links, Index index) { insert(links, index, 0, ends_.head); }
  void push_back(LinkArray<Platform> auto&& links, Index index) { insert(links, index, ends_.tail, 0); }

  std::optional<Index> pop_front(LinkArray<Platform> auto&& links) { return pop(links, front()); }
  std::optional<Index> pop_back(LinkArray<Platform> auto&& links) { return pop(links, back()); }

  void remove(LinkArray<Platform> auto&& links, Index index) {
    require_member(links, index);
    ends_.remove(links_in(links), index);
    at(links, index).reset();
  }

  // Empties the list without reading a link, so it also serves when an update was cut off half-way.
  // Each former member needs reset() before it is pushed again.
  void clear() noexcept { ends_.clear(); }

 private:
  using Link = BasicProcLink<Platform>;

  static auto links_in(auto& links) noexcept {
    return [&links](Index index) -> auto& { return at(links, index).links_; };
  }

  template <class Links>
  static auto& at(Links& links, Index index) {
    if (index >= std::size(links)) detail::misuse("ProcList: the index is outside the array");
    using Element = std::remove_reference_t<decltype(links[index])>;
    return static_cast<std::conditional_t<std::is_const_v<Element>, const Link, Link>&>(links[index]);
  }

  void require_member(const auto& links, Index index) const {
    if (!contains(links, index)) detail::misuse("ProcList: the index is not on this list");
  }

  void insert(auto& links, Index index, Index previous, Index next) {
    Link& link = at(links, index);
    if (link.linked()) detail::misuse("ProcList: the index is on a list already");
    if (empty()) {
      link.lists_begun_ = link.lists_begun_ + 1;
      name_ = std::uint64_t{link.lists_begun_} << 32 | (index + 1);
    }
    link.list_ = name_;
    ends_.insert(links_in(links), index, previous, next);
  }

  std::optional<Index> pop(auto& links, std::optional<Index> index) {
    if (index) remove(links, *index);
    return index;
  }

  detail::IndexList<Platform> ends_;
  // Tells this list from the others in its array, with no address: the index that began it, and how many
  // lists that index has begun.
  typename Platform::template Plain<std::uint64_t> name_{};
};

using ProcLink = BasicProcLink<Platform>;
using ProcList = BasicProcList<Platform>;

}  // namespace latchkey
