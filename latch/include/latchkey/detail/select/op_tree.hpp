// OpTree: one thread's WaitOps in one table, and which of them have fired.
//
// The ops' slots form a tree, laid out as a heap. A waker sets one bit in each slot on the way up, and then
// unparks the root. A waker that is late, or dies half-way, cannot leave a bit half-set. So finding what has
// fired costs nothing for the ops that have not.
#pragma once

#include <latchkey/detail/wait/parker.hpp>
#include <latchkey/detail/wait/wait_op.hpp>

#include <vector>

namespace latchkey::detail {

template <class Platform>
class OpTree {
 public:
  static constexpr std::size_t kNone = SIZE_MAX;

  explicit OpTree(Table<Platform>& table)
      : table_(table), mapping_(table.shared() ? table.members->keep_mapped() : nullptr) {}

  [[nodiscard]] Table<Platform>& table() const noexcept { return table_; }
  [[nodiscard]] std::size_t size() const noexcept { return nodes_.size(); }
  [[nodiscard]] WaitOp<Platform>& op(std::size_t node) noexcept { return nodes_[node].op; }
  // What the op was added with, or kNone if it has been removed.
  [[nodiscard]] std::size_t id(std::size_t node) const noexcept { return nodes_[node].id; }

  // False if it has no slot, or if its slots are another process's now.
  [[nodiscard]] bool has_root() const noexcept { return !nodes_.empty() && root().owns_slot(); }
  [[nodiscard]] const Waiter<Platform>& root() const noexcept { return nodes_[0].op.waiter(); }
  [[nodiscard]] Parker<Platform> parker() const noexcept { return Parker<Platform>(root()); }

  // Returns the node of an op that has yet to be started.
  std::size_t add(std::size_t id) {
    // A slot that had to be abandoned cannot be queued again until it has been unlinked.
    const auto usable = std::ranges::find_if(vacant_.rbegin(), vacant_.rend(), [this](std::size_t node) {
      return !op(node).waiter().owns_slot() || !op(node).waiter().is(kLinked);
    });
    if (usable == vacant_.rend()) return grow(id);
    const std::size_t node = *usable;
    if (!op(node).waiter().owns_slot()) {
      Waiter<Platform> waiter = claim(node, op(node).waiter().index());
      std::destroy_at(&op(node));
      std::construct_at(&op(node), std::move(waiter));
    }
    *usable = vacant_.back();
    vacant_.pop_back();
    nodes_[node].id = id;
    return node;
  }

  // The node keeps its slot, since other slots may hang from it.
  void remove(std::size_t node) noexcept {
    op(node).cancel();
    if (has_root()) op(node).waiter().erase_note();
    nodes_[node].id = kNone;
    vacant_.push_back(static_cast<std::uint32_t>(node));
  }

  // The same, but a node with no children gives its slot back. The tree grows only once all have one again.
  void release(std::size_t node) noexcept {
    remove(node);
    if (node != 0 && node * kChildren + 1 >= size()) const WaitOp<Platform> gone(std::move(op(node)));
  }

  void clear() noexcept {
    while (!nodes_.empty()) nodes_.pop_back();
    vacant_.clear();
  }

  void for_each(auto visit) const {
    for (std::size_t node = 0; node < size(); ++node) {
      if (id(node) != kNone) visit(id(node));
    }
  }

  // Calls visit(id, op) for each op that has fired since the last call, and for those above it.
  void collect(auto visit) noexcept {
    if (has_root()) collect_from(0, visit);
  }

 private:
  static constexpr std::size_t kChildren = Platform::kChildren;
  static_assert(kChildren <= kMostChildren);

  struct Node {
    WaitOp<Platform> op;
    std::size_t id;
  };

  std::size_t grow(std::size_t id) {
    const std::size_t node = size();
    if (node == vacant_.capacity()) {
      nodes_.reserve(2 * node + 2);
      vacant_.reserve(2 * node + 2);
    }
    nodes_.push_back({WaitOp<Platform>(claim(node, node == 0 ? 0 : op(node - 1).waiter().index() + 1)), id});
    return node;
  }

  Waiter<Platform> claim(std::size_t node, SlotIndex hint) {
    if (node == 0) return Waiter<Platform>(table_);
    return Waiter<Platform>(op((node - 1) / kChildren).waiter(), (node - 1) % kChildren, hint);
  }

  void collect_from(std::size_t node, auto& visit) noexcept {
    if (id(node) != kNone) visit(id(node), op(node));
    const std::size_t first_child = node * kChildren + 1;
    auto& fired = op(node).waiter().slot().fired;
    if (first_child >= size() || fired.load(std::memory_order_relaxed) == 0) return;
    for (std::uint64_t bits = fired.exchange(0, std::memory_order_acquire); bits != 0; bits &= bits - 1) {
      const std::size_t child = first_child + static_cast<std::size_t>(std::countr_zero(bits));
      if (child >= size()) return;  // A late waker's, for the slot's last owner.
      collect_from(child, visit);
    }
  }

  Table<Platform>& table_;
  std::shared_ptr<const void> mapping_;  // A set may be destroyed after its Region.
  std::vector<Node> nodes_;
  std::vector<std::uint32_t> vacant_;
};

}  // namespace latchkey::detail
