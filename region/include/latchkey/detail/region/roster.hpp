// Roster: who has which of a Region's seats, and who of them lives. seat.hpp says how that shows.
#pragma once

#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/util/raise_to.hpp>

namespace latchkey::detail {

// All that makes a member. Closing the descriptors is its death.
struct Ticket {
  PeerId id{};
  Descriptor file;  // Holds the seat lock.
  Descriptor lifeline;
};

class Roster {
 public:
  // `file` never holds a lock, so it sees them all, and children may inherit it.
  Roster(const RegionMapping& mapping, const RegionFolder& folder, Descriptor file) noexcept
      : mapping_(mapping), folder_(folder), file_(std::move(file)) {}

  // Null if the id cannot be of this Region.
  [[nodiscard]] Seat* seat(PeerId id) const noexcept {
    return id != PeerId{} && seat_of(id) < mapping_.seats().size() ? &mapping_.seats()[seat_of(id)] : nullptr;
  }

  // For this process, or for the child that it is about to fork. `file` is newly opened.
  [[nodiscard]] Ticket take_seat(Descriptor file) const {
    if (!file) refuse_region(errno, folder_.path(), "cannot be opened");
    if (!is_same_file(status_of(file.get()), status_of(file_.get()))) {
      refuse_region(ESTALE, folder_.path(), "has been replaced");
    }
    const std::span<Seat> seats = mapping_.seats();
    const std::size_t first = mapping_.control().next_seat.fetch_add(1, std::memory_order_relaxed);
    for (std::size_t tried = 0; tried < seats.size(); ++tried) {
      const std::size_t number = (first + tried) % seats.size();
      Seat& row = seats[number];
      // A dead occupant is buried first, or our lock would bring it back to life.
      if (seems_alive(row.occupant()) || !try_lock_seat(file.get(), number)) continue;
      bury(row.occupant());
      folder_.remove_fifo(lifeline_of(row.occupancy().last()));
      const PeerId id = row.occupancy().next(number, mapping_.header().instance >> 15);
      Descriptor lifeline = folder_.make_fifo(lifeline_of(id));
      row.occupy(id);
      return {id, std::move(file), std::move(lifeline)};
    }
    refuse_region(ENOSPC, folder_.path(),
                  "is full: it has room for " + std::to_string(seats.size()) + " members");
  }

  // Ends a membership, all but its seat lock.
  void resign(Ticket& ticket) const noexcept {
    bury(ticket.id);
    ticket.lifeline = {};
    if (ticket.id != PeerId{}) folder_.remove_fifo(lifeline_of(ticket.id));
  }

  // In a copy of a file the dead still seem to have a pulse: no kernel saw them die.
  void bury_ghosts() const noexcept {
    if (is_any_seat_locked(file_.get())) return;
    for (const Seat& row : mapping_.seats()) is_alive(row.occupant());
  }

  // Members that reach one file by different names have different folders, and could not ring each other.
  void require_members_folder() const {
    const auto row = std::ranges::find_if(
        mapping_.seats(), [this](const Seat& candidate) { return seems_alive(candidate.occupant()); });
    const PeerId id = row != mapping_.seats().end() ? row->occupant() : PeerId{};
    if (id == PeerId{} || !folder_.lacks(lifeline_of(id)) || !is_alive(id)) return;
    refuse_region(ESTALE, folder_.path(),
                  "is in use, but its members' folder is not beside it: it has been moved, linked or mounted "
                  "alone, or the folder has been deleted");
  }

  // The next three are safe in a signal handler.

  // Asks the kernel.
  [[gnu::noinline]] bool is_alive(PeerId id) const noexcept {
    const Seat* row = seat(id);
    if (row == nullptr || row->occupant() != id) return false;
    if (is_seat_locked(file_.get(), seat_of(id))) return row->occupant() == id;
    bury(id);
    return false;
  }

  // Trusts a pulse, which may be a moment late in stopping.
  [[nodiscard]] bool seems_alive(PeerId id) const noexcept {
    const Seat* row = seat(id);
    return row != nullptr && (row->has_pulse(id) || is_alive(id));
  }

  // It wakes nobody: whoever waits for a death watches the lifeline.
  void bury(PeerId id) const noexcept {
    if (Seat* row = seat(id)) row->vacate(id);
  }

  struct Listing {
    std::vector<PeerId> living;
    std::uint64_t generations = 0;  // The sum over all seats, which grows whenever one is taken.
  };

  [[nodiscard]] Listing list() const {
    Listing listing;
    for (const Seat& row : mapping_.seats()) {
      const PeerId id = row.occupancy().last();
      listing.generations += generation_of(id);
      if (row.occupant() == id && seems_alive(id)) listing.living.push_back(id);
    }
    raise_to(listed_generations_, listing.generations);
    return listing;
  }

  // The most that any listing in this process has found.
  [[nodiscard]] std::uint64_t listed_generations() const noexcept {
    return listed_generations_.load(std::memory_order_relaxed);
  }

  // Empty if the member is dead, or if the Region has been removed; then waiters find out as they look again.
  [[nodiscard]] Descriptor open_lifeline(PeerId id) const {
    if (!is_alive(id)) return {};
    Descriptor fifo = folder_.open_here(lifeline_of(id).c_str(), O_RDONLY);
    if (!fifo && errno != ENOENT) refuse_region(errno, folder_.path(), "cannot have a member's FIFO opened");
    // A FIFO that had no writer when it was opened never hangs up, but it reads as ended.
    char byte = 0;
    if (!fifo || ::syscall(SYS_read, fifo.get(), &byte, 1) != 0) return fifo;
    bury(id);
    return {};
  }

 private:
  // Named for the member and not for its seat, so that no FIFO left by another can pass for it.
  [[nodiscard]] FifoName lifeline_of(PeerId id) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::lifeline, bits_of(id)};
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  Descriptor file_;
  mutable std::atomic<std::uint64_t> listed_generations_{0};
};

}  // namespace latchkey::detail
