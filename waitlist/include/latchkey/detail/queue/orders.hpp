// The orders in which a WaitQueue can keep its waiters. All work on an IndexList and the slots' Links.
#pragma once

#include <latchkey/detail/queue/slot.hpp>

#include <utility>

namespace latchkey::detail {

// First in, first out. A token of zero marks a waiter that takes nothing from the others, and it goes first.
struct Fifo {
  static std::optional<SlotIndex> first(const auto& list, const auto& /*table*/) noexcept {
    return index_of(list.head);
  }

  static std::optional<SlotIndex> next(const auto& /*list*/, const auto& table, SlotIndex index) noexcept {
    return index_of(table.slot(index).links.after);
  }

  static void insert(auto& list, const auto& table, SlotIndex index) noexcept {
    const bool goes_first = table.slot(index).token == 0;
    list.insert(links_in(table), index, goes_first ? 0 : Link{list.tail}, goes_first ? Link{list.head} : 0);
  }

  static void remove(auto& list, const auto& table, SlotIndex index) noexcept {
    list.remove(links_in(table), index);
  }

 private:
  template <class Table>
  static auto links_in(const Table& table) noexcept {
    return [&table](SlotIndex index) -> auto& { return table.slot(index).links; };
  }
};

// Lowest Rank::of(slot) first. It is a treap whose root is the list's head, and whose priorities are a hash
// of the slot's index. So each operation takes O(log n) expected steps, whatever the ranks are.
template <class Rank>
struct Treap {
  static std::optional<SlotIndex> first(const auto& list, const auto& table) noexcept {
    Link node = list.head;
    while (node != 0 && links(table, node).before != 0) node = links(table, node).before;
    return index_of(node);
  }

  static std::optional<SlotIndex> next(const auto& list, const auto& table, SlotIndex index) noexcept {
    Link successor = 0;
    for (Link node = list.head; node != 0; node = towards(table, node, index + 1)) {
      if (precedes(table, index + 1, node)) successor = node;
    }
    return index_of(successor);
  }

  static void insert(auto& list, const auto& table, SlotIndex index) noexcept {
    const Link node = index + 1;
    auto* edge = &list.head;
    while (*edge != 0 && priority(*edge) > priority(node)) edge = &towards(table, *edge, node);

    // Split the subtree that the new node displaces between its two sides.
    Link rest = *edge;
    *edge = node;
    auto* lower = &links(table, node).before;
    auto* higher = &links(table, node).after;
    while (rest != 0) {
      auto*& side = precedes(table, rest, node) ? lower : higher;
      *side = rest;
      side = &towards(table, rest, node);
      rest = *side;
    }
    *lower = 0;
    *higher = 0;
  }

  static void remove(auto& list, const auto& table, SlotIndex index) noexcept {
    const Link node = index + 1;
    auto* edge = &list.head;
    while (*edge != node) edge = &towards(table, *edge, node);

    // Zip its two sides together in its place.
    Link lower = links(table, node).before;
    Link higher = links(table, node).after;
    while (lower != 0 && higher != 0) {
      Link& top = priority(lower) > priority(higher) ? lower : higher;
      *edge = top;
      edge = &towards(table, top, node);
      top = *edge;
    }
    *edge = lower != 0 ? lower : higher;
  }

 protected:
  static auto& links(const auto& table, Link node) noexcept { return table.slot(node - 1).links; }

 private:
  // A bijection, so no two nodes tie.
  static std::uint32_t priority(Link node) noexcept {
    node *= 0x9E3779B1U;
    node ^= node >> 15;
    return node * 0x85EBCA77U;
  }

  static bool precedes(const auto& table, Link a, Link b) noexcept {
    const auto rank_a = Rank::of(table.slot(a - 1));
    const auto rank_b = Rank::of(table.slot(b - 1));
    return rank_a != rank_b ? rank_a < rank_b : a < b;
  }

  // The side of `parent` on which `node` belongs.
  static auto& towards(const auto& table, Link parent, Link node) noexcept {
    return precedes(table, node, parent) ? links(table, parent).before : links(table, parent).after;
  }
};

struct TokenRank {
  static std::uint64_t of(const auto& slot) noexcept { return slot.token; }
};

// Lowest token first.
using ByKey = Treap<TokenRank>;

struct ObjectRank {
  static constexpr std::uint64_t kModes = 4;

  static std::uint64_t group_of(std::uint64_t token) noexcept {
    return token / kModes * 2 + (token % kModes != 0 ? 1 : 0);
  }
  static std::pair<std::uint64_t, std::uint32_t> of(const auto& slot) noexcept {
    return {group_of(slot.token), slot.arrival};
  }
};

// For a queue that several objects share. A token is an object's number times kModes, plus a mode. Each
// object's slots stand together: those of mode zero, and then the others in the order of their arrival.
struct ByObject : Treap<ObjectRank>, ObjectRank {
  static void insert(auto& list, const auto& table, SlotIndex index) noexcept {
    const std::uint64_t token = table.slot(index).token;
    const Link last = neighbours(list, table, group_of(token) + 1).before;
    std::uint32_t arrival = 0;
    if (last != 0 && group_of(table.slot(last - 1).token) == group_of(token)) {
      // A line that never empties is numbered again from zero, which keeps its order.
      if (table.slot(last - 1).arrival == UINT32_MAX) {
        for (SlotIndex each = *first_from(list, table, token); each != last - 1;
             each = *next(list, table, each))
          table.slot(each).arrival = arrival++;
        table.slot(last - 1).arrival = arrival;
      }
      arrival = table.slot(last - 1).arrival + 1;
    }
    table.slot(index).arrival = arrival;
    Treap::insert(list, table, index);
  }

  // The first slot that a newcomer with this token would stand with, or else the next after those.
  static std::optional<SlotIndex> first_from(const auto& list, const auto& table,
                                             std::uint64_t token) noexcept {
    return index_of(neighbours(list, table, group_of(token)).from);
  }

 private:
  struct Neighbours {
    Link before = 0;
    Link from = 0;
  };

  static Neighbours neighbours(const auto& list, const auto& table, std::uint64_t group) noexcept {
    Neighbours found;
    for (Link node = list.head; node != 0;) {
      const bool is_before = group_of(table.slot(node - 1).token) < group;
      (is_before ? found.before : found.from) = node;
      node = is_before ? links(table, node).after : links(table, node).before;
    }
    return found;
  }
};

}  // namespace latchkey::detail
