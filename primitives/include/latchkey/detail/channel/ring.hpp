// Ring: a Channel's cells, and whose turn it is at each. It never waits and wakes nobody.
//
// Items have positions, which only grow. Position p lies in cell p % N, in lap p / N. A cell's word counts
// four turns to a lap:
//
//   4 * lap      free    a sender may claim it
//   4 * lap + 1  held    a sender is filling it        The top bits of a held word name the holder's process.
//   4 * lap + 2  full    a receiver may claim it
//   4 * lap + 3  held    a receiver is emptying it
//
// One compare-and-swap both claims a cell and records who has it, so no death can come between the two. A
// held cell is skipped by moving it on to the next lap, which receivers pass like a cell that was emptied.
//
// The cells are the truth. Each side also keeps a cursor, but only as a place to start looking: it is never
// ahead of the first position that the side has yet to claim, and needs no read-modify-write.
#pragma once

#include <latchkey/detail/queue/slot.hpp>

#include <array>
#include <memory>

namespace latchkey::detail {

enum class Side : std::uint8_t { send, receive };

constexpr Side opposite(Side side) noexcept { return side == Side::send ? Side::receive : Side::send; }

template <class Platform, class T, std::size_t kCapacity>
class Ring {
 public:
  // The first position that one side has yet to claim, and its cell's word.
  struct Front {
    std::uint64_t position;
    std::uint64_t word;
    std::uint64_t turns_early;  // How many turns, up to three, must end before that side's begins.

    [[nodiscard]] bool is_ready() const noexcept { return turns_early == 0; }
    [[nodiscard]] bool is_held() const noexcept { return word % 2 == 1; }
    [[nodiscard]] bool is_being_filled() const noexcept { return word % kTurns == 1; }
    [[nodiscard]] MemberId holder() const noexcept { return static_cast<MemberId>(word >> kTurnBits); }
  };

  constexpr Ring() noexcept = default;
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  ~Ring() {
    if constexpr (!std::is_trivially_destructible_v<T>) {
      for (Cell& cell : cells_) {
        if (cell.word.load(std::memory_order_relaxed) % kTurns == 2)
          std::destroy_at(std::addressof(cell.item));
      }
    }
  }

  [[nodiscard]] Front front(Side side) const noexcept {
    for (std::uint64_t position = 0;; ++position) {
      // A word from a lap before the cursor's would look like one that had been passed.
      // Survives mutation: in the model the next load always sees the last claim.
      position = std::max(position, cursor(side).load(std::memory_order_acquire));
      // Sequentially consistent, as is claim(), for the race with Channel::close().
      const std::uint64_t word = cell(position).word.load(std::memory_order_seq_cst);
      const std::uint64_t early = (turn(side, position) - word) & kTurnMask;
      if (early < kTurns) return {position, word, early};
    }
  }

  // Fails if another has claimed it first.
  [[nodiscard]] bool claim(Side side, Front ready, MemberId self) noexcept {
    const std::uint64_t held = ((ready.word + 1) & kTurnMask) | std::uint64_t{self} << kTurnBits;
    if (!cell(ready.position)
             .word.compare_exchange_strong(ready.word, held, std::memory_order_seq_cst,
                                           std::memory_order_relaxed)) {
      return false;
    }
    // This may still set the cursor back, but by less than a lap, since nobody can pass a held cell.
    if (cursor(side).load(std::memory_order_relaxed) <= ready.position) {
      // Survives mutation, as does its partner in front().
      cursor(side).store(ready.position + 1, std::memory_order_release);
    }
    return true;
  }

  // These three are for the holder.

  [[nodiscard]] T* item(std::uint64_t position) noexcept { return std::addressof(cell(position).item); }

  void release(Side side, std::uint64_t position) noexcept {
    cell(position).word.store(turn(side, position) + 2, std::memory_order_release);
  }

  void skip(std::uint64_t position) noexcept { release(Side::receive, position); }

  // Skips a cell whose holder has died. Returns the position that it held, unless another has come first.
  std::optional<std::uint64_t> skip_dead(Side side, Front held) noexcept {
    const std::uint64_t lap = (turn(side, held.position) - held.turns_early) / kTurns;
    if (!cell(held.position)
             .word.compare_exchange_strong(held.word, (lap + 1) * kTurns, std::memory_order_release,
                                           std::memory_order_relaxed)) {
      return std::nullopt;
    }
    return lap * kCapacity + held.position % kCapacity;
  }

  // How many cells became ready for `side` before the one at `position` did, and so had to wait for it.
  [[nodiscard]] std::size_t ready_after(Side side, std::uint64_t position) const noexcept {
    std::size_t count = 0;
    for (std::uint64_t next = position + 1; next < position + kCapacity; ++next) {
      const std::uint64_t early =
          (turn(side, next) - cell(next).word.load(std::memory_order_relaxed)) & kTurnMask;
      if (early == 0) {
        ++count;
      } else if (early < kTurns) {
        break;
      }
    }
    return count;
  }

 private:
  using Word = typename Platform::template Atomic<std::uint64_t>;

  static constexpr std::uint64_t kTurns = 4;
  // A held word keeps only these bits of its turn. A claim expects a word that is not held, and so cannot
  // mistake one lap for another.
  static constexpr unsigned kTurnBits = 64 - kMemberIdBits;
  static constexpr std::uint64_t kTurnMask = (std::uint64_t{1} << kTurnBits) - 1;

  struct Cell {
    constexpr Cell() noexcept : nothing() {}
    constexpr ~Cell() {}

    Word word{0};
    union {
      char nothing;
      T item;
    };
  };

  struct alignas(64) Cursor {
    Word position{0};
  };

  static constexpr std::uint64_t turn(Side side, std::uint64_t position) noexcept {
    return position / kCapacity * kTurns + (side == Side::send ? 0 : 2);
  }

  Word& cursor(Side side) noexcept { return cursors_[static_cast<std::size_t>(side)].position; }
  const Word& cursor(Side side) const noexcept { return cursors_[static_cast<std::size_t>(side)].position; }
  Cell& cell(std::uint64_t position) noexcept { return cells_[position % kCapacity]; }
  const Cell& cell(std::uint64_t position) const noexcept { return cells_[position % kCapacity]; }

  std::array<Cursor, 2> cursors_;
  std::array<Cell, kCapacity> cells_;
};

}  // namespace latchkey::detail
