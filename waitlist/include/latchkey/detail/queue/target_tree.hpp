#pragma once

#include <latchkey/detail/queue/slot.hpp>

#include <span>

namespace latchkey::detail {

// Slots in order of their targets. It is a treap whose priorities are a hash of the slot's index, so each
// operation takes O(log n) expected steps whatever the targets are. Valid when zeroed.
template <class Platform>
class TargetTree {
 public:
  using Slots = std::span<Slot<Platform>>;

  [[nodiscard]] bool empty() const noexcept { return root_ == 0; }
  void clear() noexcept { root_ = 0; }

  [[nodiscard]] std::optional<SlotIndex> lowest(Slots slots) const noexcept {
    Node node = root_;
    if (node == 0) return std::nullopt;
    while (const Node lower = at(slots, node).lower) node = lower;
    return node - 1;
  }

  void insert(Slots slots, SlotIndex index) noexcept {
    const Node node = index + 1;
    Edge* edge = &root_;
    while (*edge != 0 && priority(*edge) > priority(node)) edge = &towards(slots, *edge, node);

    // Split the subtree that the new node displaces between its two sides.
    Node rest = *edge;
    *edge = node;
    Edge* lower = &at(slots, node).lower;
    Edge* higher = &at(slots, node).higher;
    while (rest != 0) {
      Edge*& side = precedes(slots, rest, node) ? lower : higher;
      *side = rest;
      side = &towards(slots, rest, node);
      rest = *side;
    }
    *lower = 0;
    *higher = 0;
  }

  void remove(Slots slots, SlotIndex index) noexcept {
    const Node node = index + 1;
    Edge* edge = &root_;
    while (*edge != node) edge = &towards(slots, *edge, node);

    // Zip its two sides together in its place.
    Node lower = at(slots, node).lower;
    Node higher = at(slots, node).higher;
    while (lower != 0 && higher != 0) {
      Node& top = priority(lower) > priority(higher) ? lower : higher;
      *edge = top;
      edge = &towards(slots, top, node);
      top = *edge;
    }
    *edge = lower != 0 ? lower : higher;
  }

 private:
  using Node = SlotIndex;  // Index + 1.
  using Edge = typename Platform::template Plain<Node>;

  static Slot<Platform>& at(Slots slots, Node node) noexcept {
    if (node - 1 >= slots.size()) die("a Watermark's queue is damaged");
    return slots[node - 1];
  }

  // A bijection, so no two nodes tie.
  static std::uint32_t priority(Node node) noexcept {
    node *= 0x9E3779B1U;
    node ^= node >> 15;
    return node * 0x85EBCA77U;
  }

  static bool precedes(Slots slots, Node a, Node b) noexcept {
    const std::uint64_t target_a = at(slots, a).target;
    const std::uint64_t target_b = at(slots, b).target;
    return target_a != target_b ? target_a < target_b : a < b;
  }

  // The side of `parent` on which `node` belongs.
  static Edge& towards(Slots slots, Node parent, Node node) noexcept {
    return precedes(slots, node, parent) ? at(slots, parent).lower : at(slots, parent).higher;
  }

  Edge root_{};
};

}  // namespace latchkey::detail
