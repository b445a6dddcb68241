// MemberTable: gives out a Region's member slots, and tells which members live. member_slot.hpp says how.
#pragma once

#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/region/region_layout.hpp>
#include <latchkey/detail/util/raise_to.hpp>

#include <vector>

namespace latchkey::detail {

// What a member holds. To the others, closing these descriptors is its death.
struct MemberHandle {
  PeerId id{};
  Descriptor file;  // Holds the file lock.
  Descriptor death_fifo;
};

class MemberTable {
 public:
  // `file` never holds a lock, so it sees them all, and children may inherit it.
  MemberTable(const RegionMapping& mapping, const RegionFolder& folder, OpenFile file) noexcept
      : mapping_(mapping), folder_(folder), file_(std::move(file)) {}

  [[nodiscard]] const OpenFile& file() const noexcept { return file_; }

  // Null if the id cannot be of this Region.
  [[nodiscard]] MemberSlot* slot(PeerId id) const noexcept {
    return id != PeerId{} && member_index(id) < mapping_.member_slots().size()
               ? &mapping_.member_slots()[member_index(id)]
               : nullptr;
  }

  // Takes a slot for this process, or for the child that it is about to fork. `fd` is the file, newly opened.
  Result<MemberHandle> take_slot(Descriptor fd) const noexcept {
    Result<OpenFile> file = with_status(std::move(fd), "cannot be opened");
    if (file.error()) return file.error();
    if (!is_same_file(file->status, file_.status)) return Error(ESTALE, "has been replaced");
    const std::span<MemberSlot> rows = mapping_.member_slots();
    const std::size_t first = mapping_.control().next_member.fetch_add(1, std::memory_order_relaxed);
    for (std::size_t tried = 0; tried < rows.size(); ++tried) {
      const std::size_t number = (first + tried) % rows.size();
      MemberSlot& row = rows[number];
      // This marks a dead occupant first, or our lock would make it look alive again.
      if (is_alive(row.occupant())) continue;
      const Error refusal = lock_member_slot(file->fd.get(), number);
      if (refusal.code() == EAGAIN) continue;
      if (refusal) return refusal;
      mark_dead(row.occupant());
      folder_.remove_fifo(death_fifo_of(row.occupancy().last()));
      const PeerId id = row.occupancy().next(number, mapping_.header().instance >> 15);
      Result<Descriptor> death_fifo = folder_.make_fifo(death_fifo_of(id));
      if (death_fifo.error()) return death_fifo.error();
      row.occupy(id);
      return MemberHandle{id, std::move(file->fd), std::move(*death_fifo)};
    }
    return Error(ENOSPC, "is full: it has room for ", rows.size(), " members");
  }

  // Ends a membership. The slot stays taken until its file lock is released.
  void leave(MemberHandle& handle) const noexcept {
    if (MemberSlot* row = slot(handle.id)) row->leave(handle.id);
    handle.death_fifo = {};
    if (handle.id != PeerId{}) folder_.remove_fifo(death_fifo_of(handle.id));
  }

  // In a copy of a file the alive flags are still raised, since no kernel saw those members die.
  void mark_dead_if_copy() const noexcept {
    if (has_living_member(file_.fd.get())) return;
    for (const MemberSlot& row : mapping_.member_slots()) is_alive(row.occupant());
  }

  // Members that reach one file by different names have different folders, and could not wake each other.
  Error check_members_folder(const FifoName& common_fifo) const noexcept {
    const PeerId id = first_living();
    if (id == PeerId{} || !(folder_.lacks(death_fifo_of(id)) || folder_.lacks(common_fifo)) || !is_alive(id))
      return {};
    return {ESTALE,
            "is in use, but its members' folder is not beside it: it has been moved, linked or mounted "
            "alone, or the folder has been deleted"};
  }

  // PeerId{} if there is none.
  [[nodiscard]] PeerId first_living() const noexcept {
    for (const MemberSlot& row : mapping_.member_slots()) {
      if (const PeerId id = row.occupant(); is_alive(id)) return id;
    }
    return {};
  }

  // The next three are safe in a signal handler.

  // Asks the kernel.
  [[gnu::noinline]] bool is_alive(PeerId id) const noexcept {
    MemberSlot* row = slot(id);
    if (row == nullptr || row->occupant() != id) return false;
    const Nanos asked_at = MemberSlot::now();
    if (!is_member_slot_locked(file_.fd.get(), member_index(id))) {
      mark_dead(id);
      return false;
    }
    row->confirm(asked_at);
    return row->occupant() == id;
  }

  // Rarely asks the kernel. It sees most deaths a moment late, and a few half a second late.
  [[nodiscard]] bool seems_alive(PeerId id) const noexcept {
    const MemberSlot* row = slot(id);
    return row != nullptr && (row->vouches_for(id) || is_alive(id));
  }

  // It wakes nobody: whoever waits for a death watches the death FIFO.
  void mark_dead(PeerId id) const noexcept {
    MemberSlot* row = slot(id);
    if (row == nullptr) return;
    if (row->occupant() == id) mapping_.control().table.missed_wakes.fetch_add(1, std::memory_order_relaxed);
    row->vacate(id);
  }

  struct Listing {
    std::vector<PeerId> living;
    std::uint64_t generations = 0;  // The sum over all slots, which grows whenever one is taken.
  };

  [[nodiscard]] Listing list() const {
    Listing listing;
    for (const MemberSlot& row : mapping_.member_slots()) {
      const PeerId id = row.occupancy().last();
      listing.generations += generation_of(id);
      if (is_alive(id)) listing.living.push_back(id);
    }
    raise_to(listed_generations_, listing.generations);
    return listing;
  }

  // The highest `generations` of any listing in this process.
  [[nodiscard]] std::uint64_t listed_generations() const noexcept {
    return listed_generations_.load(std::memory_order_relaxed);
  }

  // Empty if the member is dead, or if its FIFO cannot be opened. Then waiters find out as they look again.
  [[nodiscard]] Descriptor open_death_fifo(PeerId id) const noexcept {
    if (!is_alive(id)) return {};
    Descriptor fifo = folder_.open_fifo(death_fifo_of(id), O_RDONLY);
    // A FIFO that had no writer when it was opened never hangs up, but it reads as ended.
    char byte = 0;
    if (!fifo || ::syscall(SYS_read, fifo.get(), &byte, 1) != 0) return fifo;
    mark_dead(id);
    return {};
  }

 private:
  // Named for the member and not for its slot, so that no FIFO left by another can pass for it.
  [[nodiscard]] FifoName death_fifo_of(PeerId id) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::death_fifo, bits_of(id)};
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  OpenFile file_;
  mutable std::atomic<std::uint64_t> listed_generations_{0};
};

}  // namespace latchkey::detail
