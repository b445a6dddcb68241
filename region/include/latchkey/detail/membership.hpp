// Membership: one process's place in one Region. It joins and leaves, tells who lives, and lends and rings
// doorbells. Peers and doorbells share it with the Region, so it stays mapped for as long as they need.
#pragma once

#include <latchkey/detail/region_folder.hpp>

#include <exception>

namespace latchkey::detail {

class Membership final : public Members, public std::enable_shared_from_this<Membership> {
 public:
  // All that makes a member. Closing the descriptors is its death.
  struct Ticket {
    PeerId id{};
    Descriptor file;  // Holds the seat lock. Not the description that is mapped, which children inherit.
    Descriptor lifeline;
  };

  Membership(std::shared_ptr<RegionFolder> folder, int file, const RegionHeader& header)
      : folder_(std::move(folder)),
        mapping_(file, header, PROT_READ | PROT_WRITE),
        identity_(status_of(file)) {
    mapping_.describe(table_);
    table_.members = this;
    Process::get().regions().add(table_);
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  ~Membership() {
    Process::existing()->regions().remove(table_);
    for (const std::atomic<int>& fd : ringers_)
      const Descriptor closed(fd.load(std::memory_order_relaxed) - 1);
  }

  [[nodiscard]] const RegionFolder& folder() const noexcept { return *folder_; }
  [[nodiscard]] const RegionMapping& mapping() const noexcept { return mapping_; }
  [[nodiscard]] Table<Platform>& table() noexcept { return table_; }
  [[nodiscard]] PeerId self() const noexcept { return ticket_.id; }
  [[nodiscard]] bool has_left() const noexcept { return left_.load(std::memory_order_acquire); }

  // Null if the id cannot be of this Region.
  [[nodiscard]] Seat* seat(PeerId id) const noexcept {
    return seat_of(id) < mapping_.seats().size() ? &mapping_.seats()[seat_of(id)] : nullptr;
  }

  // Takes a seat, for this process or for the child that it is about to fork. `file` is newly opened.
  Ticket take_seat(Descriptor file) {
    if (!file) refuse_region(errno, folder_->path(), "cannot be opened");
    if (const struct stat found = status_of(file.get());
        found.st_dev != identity_.st_dev || found.st_ino != identity_.st_ino) {
      refuse_region(ESTALE, folder_->path(), "has been replaced");
    }
    const std::span<Seat> seats = mapping_.seats();
    // In a copy of a file, the dead still seem to have a pulse: no kernel saw them die.
    if (!is_any_seat_locked(file.get())) {
      for (Seat& row : seats) confirm_alive(row.occupant(), file.get());
    }
    const std::size_t first = mapping_.control().next_seat.fetch_add(1, std::memory_order_relaxed);
    for (std::size_t tried = 0; tried < seats.size(); ++tried) {
      const std::size_t number = (first + tried) % seats.size();
      // A dead occupant is buried first, or our lock would bring it back to life.
      if (confirm_alive(seats[number].occupant(), file.get()) || !try_lock_seat(file.get(), number)) continue;
      bury(seats[number].occupant());
      Descriptor lifeline = folder_->make_fifo(fifo_name(FifoName::Kind::lifeline, number));
      const PeerId id = seats[number].occupy(number, mapping_.header().instance >> 15);
      return {id, std::move(file), std::move(lifeline)};
    }
    refuse_region(ENOSPC, folder_->path(),
                  "is full: it has room for " + std::to_string(seats.size()) + " members");
  }

  // Makes this process the ticket's member. In the child of a fork that closes the parent's descriptors.
  void adopt(Ticket ticket, std::exception_ptr refusal = nullptr) noexcept {
    ticket_ = std::move(ticket);
    refusal_ = std::move(refusal);
    table_.self = member_of(ticket_.id);
    pulse_.store(Pulse::stopped, std::memory_order_relaxed);
    if (table_.self != 0) mapping_.seats()[seat_of(ticket_.id)].settle_in();
  }

  // The seat lock is kept until the end, since a thread may still hold the pulse.
  void leave() noexcept {
    // Only a living member may take a queue's lock, and those who wait for a change watch the lifeline too.
    table_.self = 0;
    bury(ticket_.id);
    ticket_.lifeline = {};
    left_.store(true, std::memory_order_release);
  }

  // Has the calling thread hold the pulse, unless one does already.
  void keep_pulse();

  void stop_pulse() noexcept {
    seat(ticket_.id)->stop_pulse();
    pulse_.store(Pulse::stopped, std::memory_order_release);
  }

  [[gnu::noinline]] bool confirm_alive(PeerId id) noexcept {
    if (id != PeerId{} && id == ticket_.id) return !has_left();
    return confirm_alive(id, ticket_.file.get());
  }

  void announce_change() const noexcept {
    mapping_.control().membership_changes.fetch_add(1, std::memory_order_release);
    mapping_.control().membership.notify_all();
  }

  void bury(PeerId id) noexcept {
    if (id != PeerId{} && seat(id) != nullptr && seat(id)->vacate(id)) announce_change();
  }

  [[nodiscard]] std::vector<PeerId> living() {
    std::vector<PeerId> ids;
    for (const Seat& row : mapping_.seats()) {
      const PeerId id = row.occupant();
      if (id != PeerId{} && (row.has_pulse(id) || confirm_alive(id))) ids.push_back(id);
    }
    return ids;
  }

  // Empty if the member is dead, or if the Region has been removed; then waiters find out as they look again.
  Descriptor open_lifeline(PeerId id) {
    if (!confirm_alive(id)) return {};
    Descriptor fifo = folder_->open_here(fifo_name(FifoName::Kind::lifeline, seat_of(id)).c_str(), O_RDONLY);
    if (!fifo && errno != ENOENT) refuse_region(errno, folder_->path(), "cannot have a member's FIFO opened");
    if (!fifo || seat(id)->occupant() != id) return {};
    // A FIFO that had no writer when it was opened never hangs up, but it reads as ended.
    char byte = 0;
    if (::syscall(SYS_read, fifo.get(), &byte, 1) != 0) return fifo;
    bury(id);
    return {};
  }

  bool seems_alive(MemberId member) noexcept override {
    const Seat* row = seat(PeerId{member});
    return row != nullptr && (row->has_pulse(member) || is_alive(member));
  }

  bool is_alive(MemberId member) noexcept override {
    const Seat* row = seat(PeerId{member});
    const PeerId id = row != nullptr ? row->occupant() : PeerId{};
    return member_of(id) == member && confirm_alive(id);
  }

  void require_membership() override {
    if (refusal_) std::rethrow_exception(refusal_);
    if (has_left()) misuse("a wait on a Region that has been closed");
    if (pulse_.load(std::memory_order_relaxed) == Pulse::stopped) keep_pulse();
  }

  std::unique_ptr<Doorbell> borrow_doorbell() override {
    const auto borrowers = mapping_.doorbells();
    for (std::uint32_t number = 0; number < borrowers.size(); ++number) {
      MemberId last = borrowers[number].load(std::memory_order_relaxed);
      if (last != 0 && table_.seems_alive(last)) continue;
      if (!borrowers[number].compare_exchange_strong(last, table_.self, std::memory_order_acquire)) continue;
      bool lent = false;
      const OnExit give_back([&] {
        if (!lent) borrowers[number].store(0, std::memory_order_release);
      });
      // A FIFO stays for the Region's life, so what a waker has opened stays right.
      const FifoName name = fifo_name(FifoName::Kind::doorbell, number);
      Descriptor fifo = folder_->open_here(name.c_str(), O_RDWR);
      if (!fifo && errno != ENOENT) refuse_region(errno, folder_->path(), "cannot have a FIFO opened");
      auto loan = std::make_unique<Loan>(*this, number, fifo ? std::move(fifo) : folder_->make_fifo(name));
      lent = true;
      return loan;
    }
    refuse_region(ENOSPC, folder_->path(), "is full: it has no room for another wait set");
  }

  void ring(std::uint32_t doorbell) noexcept override {
    std::atomic<int>* kept = doorbell < ringers_.size() ? &ringers_[doorbell] : nullptr;
    int fd_plus_one = kept != nullptr ? kept->load(std::memory_order_acquire) : 0;
    if (fd_plus_one != 0) {
      Platform::ring(fd_plus_one - 1);
      return;
    }
    const KeepErrno keep;
    Descriptor fifo = folder_->open_here(fifo_name(FifoName::Kind::doorbell, doorbell).c_str(), O_RDWR);
    if (!fifo) return;  // The sleeper looks again within a second.
    Platform::ring(fifo.get());
    if (kept != nullptr &&
        kept->compare_exchange_strong(fd_plus_one, fifo.get() + 1, std::memory_order_release,
                                      std::memory_order_relaxed)) {
      fifo.release();
    }
  }

  [[nodiscard]] FifoName fifo_name(FifoName::Kind kind, std::size_t number) const noexcept {
    return {mapping_.header().instance, kind, number};
  }

 private:
  enum class Pulse : std::uint8_t { stopped, kept };

  class Loan final : public Doorbell {
   public:
    Loan(Membership& lender, std::uint32_t which, Descriptor fifo)
        : Doorbell(which, fifo.get()), lender_(lender.shared_from_this()), fifo_(std::move(fifo)) {}
    ~Loan() override {
      // In the child of a fork it is still the parent's.
      if (lender_->table_.self != borrower_) return;
      lender_->mapping_.doorbells()[number()].compare_exchange_strong(borrower_, 0, std::memory_order_release,
                                                                      std::memory_order_relaxed);
    }

   private:
    std::shared_ptr<Membership> lender_;
    MemberId borrower_ = lender_->table_.self;
    Descriptor fifo_;
  };

  // Asks through `file`, which must not hold that member's seat lock.
  bool confirm_alive(PeerId id, int file) noexcept {
    const Seat* row = seat(id);
    if (id == PeerId{} || row == nullptr || row->occupant() != id) return false;
    if (is_seat_locked(file, seat_of(id))) return row->occupant() == id;
    bury(id);
    return false;
  }

  std::shared_ptr<RegionFolder> folder_;
  RegionMapping mapping_;
  struct stat identity_;
  Table<Platform> table_;
  Ticket ticket_;
  std::exception_ptr refusal_;  // Why the child of a fork got no seat.
  std::atomic<bool> left_{false};
  std::atomic<Pulse> pulse_{Pulse::stopped};
  // The first doorbells stay open once rung, each as its descriptor plus one. The rest are opened for each
  // wake, so that a large Region does not use up the program's descriptors.
  std::array<std::atomic<int>, 64> ringers_{};
};

// The pulses that one thread holds. Only that thread can let go of one, and until it does the Region must
// stay mapped. So a Region that another thread closes lingers until this one opens or closes one, or exits.
class PulseKeeper {
 public:
  // Null once the thread's destructors have run.
  static PulseKeeper* of_this_thread() noexcept {
    static thread_local PulseKeeper keeper;
    return is_gone() ? nullptr : &keeper;
  }

  void hold(std::shared_ptr<Membership> membership) {
    held_.reserve(held_.size() + 1);
    if (membership->seat(membership->self())->start_pulse(membership->self())) {
      held_.push_back(std::move(membership));
    }
  }

  void let_go_of_closed() noexcept {
    std::erase_if(held_, [](const std::shared_ptr<Membership>& membership) {
      if (!membership->has_left()) return false;
      membership->stop_pulse();
      return true;
    });
  }

  // In the child of a fork: they are the parent's.
  void forget_all() noexcept { held_.clear(); }

  ~PulseKeeper() {
    is_gone() = true;
    for (const auto& membership : held_) membership->stop_pulse();
  }

 private:
  static bool& is_gone() noexcept {
    static constinit thread_local bool gone = false;
    return gone;
  }

  std::vector<std::shared_ptr<Membership>> held_;
};

inline void Membership::keep_pulse() {
  PulseKeeper* keeper = PulseKeeper::of_this_thread();
  if (keeper == nullptr || pulse_.exchange(Pulse::kept, std::memory_order_acquire) == Pulse::kept) return;
  keeper->hold(shared_from_this());
}

}  // namespace latchkey::detail
