// Region<T>: a T in memory that processes share, in which the library's types work as they do between
// threads.
//
//   struct Shared { latchkey::Watermark replayed; };
//   auto region = latchkey::Region<Shared>::open_or_create("/dev/shm/my-server");
//   region->replayed.advance(lsn);
//
// Members may be unrelated, map it anywhere, and be in different PID and network namespaces. Killing one at
// any instruction strands no other: a wake that it owed or had been given is made good within two seconds.
// The user's own data is the user's to repair. The child of a fork is a new member.
//
// A Region is live state, not storage. T must hold no pointers, and its destructor never runs.
#pragma once

#include <latchkey/condition_variable.hpp>
#include <latchkey/detail/region/anonymous.hpp>
#include <latchkey/detail/region/fingerprint.hpp>
#include <latchkey/inspect.hpp>
#include <latchkey/mutex.hpp>
#include <latchkey/peer.hpp>
#include <latchkey/shared_mutex.hpp>
#include <latchkey/spin_lock.hpp>

#include <climits>
#include <exception>
#include <variant>

namespace latchkey {

template <class Lock>
concept RegionLock =
    std::same_as<Lock, SpinLock> || std::same_as<Lock, Mutex> || std::same_as<Lock, SharedMutex>;

// Holds a lock that Region::lock() has taken. It must not outlive the Region. In the child of a fork the
// lock is still the parent's, and the guard leaves it alone.
//
// A lock that was taken from a dead holder counts as repaired once its guard lets go. If that happens because
// of an exception, or inside a ConditionVariable's wait, the next to come finds the holder dead as well.
class [[nodiscard]] RegionGuard {
 public:
  RegionGuard(RegionGuard&& other) noexcept
      : lock_(other.lock_),
        table_(other.table_),
        exceptions_(other.exceptions_),
        holder_(std::exchange(other.holder_, 0)),
        needs_repair_(other.needs_repair_),
        owner_died_(other.owner_died_) {}
  RegionGuard& operator=(RegionGuard&&) = delete;
  ~RegionGuard() { unlock(); }

  // Whether this guard has ever taken the lock from a dead holder, who may have left things half-changed.
  [[nodiscard]] bool owner_died() const noexcept { return owner_died_; }

  // Lets go before the end of the scope.
  void unlock() noexcept { release(/*keep_mark=*/needs_repair_ && std::uncaught_exceptions() > exceptions_); }

  // Takes it again, as cv.wait(guard, predicate) does.
  void lock() { acquire(); }

 private:
  template <class T>
  friend class Region;
  friend void unlock_unfinished(RegionGuard& guard) noexcept {
    guard.count_exceptions();
    guard.release(guard.needs_repair_);
  }

  friend void adopt_awaited_lock(RegionGuard& guard, bool owner_died) noexcept { guard.adopt(owner_died); }

  RegionGuard(RegionLock auto& lock, const detail::Table<Platform>& table) : lock_(&lock), table_(table) {
    if (table.offset_of(&lock) >= table.size) detail::misuse("Region::lock: this lock is not in this Region");
  }

  [[nodiscard]] bool holds() const noexcept { return table_.is_self(holder_); }

  bool acquire(const auto&... until) {
    if (holds()) detail::misuse("RegionGuard::lock: it holds the lock already");
    table_.members->require_membership();
    const detail::LockOutcome outcome =
        std::visit([&](auto* lock) { return detail::LockAccess::take_over(*lock, table_, until...); }, lock_);
    if (outcome == detail::LockOutcome::timed_out) return false;
    adopt(/*owner_died=*/outcome == detail::LockOutcome::owner_dead);
    return true;
  }

  // The lock has just been taken.
  void adopt(bool owner_died) noexcept {
    holder_ = table_.self;
    needs_repair_ = owner_died;
    if (!owner_died) return;
    owner_died_ = true;
    count_exceptions();
  }

  void count_exceptions() noexcept { exceptions_ = std::min(exceptions_, std::uncaught_exceptions()); }

  void release(bool keep_mark) noexcept {
    if (holds())
      std::visit([keep_mark](auto* lock) { detail::LockAccess::release(*lock, keep_mark); }, lock_);
    holder_ = 0;
  }

  std::variant<SpinLock*, Mutex*, SharedMutex*> lock_;
  const detail::Table<Platform>& table_;
  int exceptions_ = INT_MAX;  // How many were under way outside the guard's scope, once that matters.
  detail::MemberId holder_ = 0;
  bool needs_repair_ = false;
  bool owner_died_ = false;
};

// Ready once the Region's file or folder has been deleted or replaced. A deletion wakes nobody, so a sleeper
// sees it at its next second look.
class RegionRemoved final : public detail::Awaited<Platform> {
 public:
  [[nodiscard]] bool try_complete() override { return membership_->is_removed(); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override { return {WaitKind::removal}; }

 private:
  template <class T>
  friend class Region;
  explicit RegionRemoved(std::shared_ptr<detail::Membership> membership) noexcept
      : membership_(std::move(membership)) {}

  [[nodiscard]] bool is_polled() const noexcept override { return true; }
  [[nodiscard]] detail::Table<Platform>& table() const override { return membership_->table(); }
  void enqueue(detail::Waiter<Platform>& /*waiter*/) override {}

  std::shared_ptr<detail::Membership> membership_;
};

template <class T>
class Region {
 public:
  // A function of (T&), or of (T&, std::span<std::byte> extra).
  class Fill {
   public:
    Fill() = default;
    template <std::invocable<T&, std::span<std::byte>> Function>
    Fill(Function function) : function_(std::move(function)) {}
    template <std::invocable<T&> Function>
    Fill(Function function)
        : function_([fill = std::move(function)](T& data, std::span<std::byte>) mutable { fill(data); }) {}

   private:
    friend Region;
    std::function<void(T&, std::span<std::byte>)> function_;
  };

  struct Options {
    // A sleeping thread counts once for each of the Region's objects that it waits on.
    std::size_t waiters = 4096;
    std::size_t members = 1024;
    std::size_t extra_bytes = 0;   // Zeroed and page-aligned: see extra().
    mode_t mode = 0600;            // Exactly; the umask is not applied.
    std::optional<gid_t> group{};  // The group that `mode` admits, if not the creator's own.
    Fill fill{};                   // Runs after T's constructor, before anyone else can open the Region.
    std::size_t holds = 4096;      // Read locks, Permits and joined parties, of all members at once.
  };

  // Each throws a std::system_error that names the cause. None follows a symbolic link at `path`.

  [[nodiscard]] static Region create(const std::filesystem::path& path, const Options& options = {}) {
    return Region(detail::create_region(path, request(options), detail::IfExists::refuse).or_throw(path));
  }

  [[nodiscard]] static Region open(const std::filesystem::path& path) {
    return Region(detail::open_region(path, data_type()).or_throw(path));
  }

  [[nodiscard]] static Region open_or_create(const std::filesystem::path& path, const Options& options = {}) {
    return Region(detail::create_region(path, request(options), detail::IfExists::open).or_throw(path));
  }

  // For sharing with the children of fork. It removes itself.
  [[nodiscard]] static Region anonymous(const Options& options = {}) {
    return Region(detail::create_anonymous(request(options)).or_throw(detail::kAnonymousHome),
                  /*anonymous=*/true);
  }

  // Deletes all that create() made, and returns whether there was anything. Do it when the members are done:
  // they keep the memory, but nobody can join them.
  static bool remove(const std::filesystem::path& path) { return detail::remove_region(path).or_throw(path); }

  Region(Region&& other) noexcept
      : membership_(std::move(other.membership_)),
        data_(std::exchange(other.data_, nullptr)),
        anonymous_(other.anonymous_) {}

  Region& operator=(Region other) noexcept {
    std::swap(membership_, other.membership_);
    std::swap(data_, other.data_);
    std::swap(anonymous_, other.anonymous_);
    return *this;
  }

  // Leaves. To the other members that is this one's exit. No thread may be waiting in it, or for its Peers.
  ~Region() {
    if (!membership_) return;
    membership_->list().leave(*membership_);
    if (anonymous_) detail::remove_if_last(*membership_);
  }

  T* operator->() const noexcept { return data_; }
  T& operator*() const noexcept { return *data_; }
  [[nodiscard]] std::span<std::byte> extra() const noexcept { return membership_->mapping().extra(); }
  [[nodiscard]] std::filesystem::path path() const { return membership_->folder().path(); }

  // Throws in the child of a fork that could not join, as do its waits.
  [[nodiscard]] Peer self() const {
    membership_->require_membership();
    return peer(membership_->self());
  }

  [[nodiscard]] Peer creator() const noexcept {
    return peer(membership_->mapping().control().creator.load(std::memory_order_relaxed));
  }

  // Any id is legal: one that names no living member gives a Peer that is not alive.
  [[nodiscard]] Peer peer(PeerId id) const noexcept { return Peer(membership_, id); }

  // The living members, this one too.
  [[nodiscard]] std::vector<Peer> peers() const {
    std::vector<Peer> all;
    for (const PeerId id : membership_->member_table().list().living) all.push_back(peer(id));
    return all;
  }

  [[nodiscard]] MembershipChanged membership_changed() const { return MembershipChanged(membership_); }

  // A source for a WaitSet or wait_any, ready once nobody can join because the Region's files are gone.
  [[nodiscard]] RegionRemoved removed() const { return RegionRemoved(membership_); }

  // Each takes a lock of this Region, from a dead holder if need be. The lock's own calls throw instead.

  RegionGuard lock(RegionLock auto& which) const {
    RegionGuard guard(which, membership_->table());
    guard.lock();
    return guard;
  }

  [[nodiscard]] std::optional<RegionGuard> try_lock(RegionLock auto& which) const {
    return lock_within(which, detail::kAlready);
  }

  [[nodiscard]] std::optional<RegionGuard> try_lock_for(RegionLock auto& which,
                                                        const Duration auto& timeout) const {
    return lock_within(which, timeout);
  }

  [[nodiscard]] std::optional<RegionGuard> try_lock_until(RegionLock auto& which,
                                                          const TimePoint auto& time) const {
    return lock_within(which, time);
  }

  // The waiters of all members.
  [[nodiscard]] std::vector<WaiterInfo> waiters() const {
    return detail::Inspector(membership_->mapping(), membership_->member_table().file().fd.get()).waiters();
  }

 private:
  // It holds nothing yet.
  RegionGuard guard_of(RegionLock auto& which) const { return {which, membership_->table()}; }
  friend RegionGuard guard_for_awaited_lock(const Region& region, RegionLock auto& which) {
    return region.guard_of(which);
  }

  std::optional<RegionGuard> lock_within(RegionLock auto& which, const auto& until) const {
    RegionGuard guard(which, membership_->table());
    if (!guard.acquire(until)) return std::nullopt;
    return guard;
  }

  explicit Region(std::shared_ptr<detail::Membership> membership, bool anonymous = false) noexcept
      : membership_(std::move(membership)),
        data_(std::launder(reinterpret_cast<T*>(membership_->mapping().data()))),
        anonymous_(anonymous) {}

  static constexpr detail::DataType data_type() noexcept {
    // Not at class scope: there, a T nested in the class that holds the Region is not yet complete.
    static_assert(std::is_default_constructible_v<T>, "a Region's type needs a default constructor");
    static_assert(alignof(T) <= detail::RegionOffsets::kPage,
                  "a Region's type can be aligned to 4,096 bytes at most");
    return {sizeof(T), alignof(T), detail::reflect::version_of<T>(), detail::reflect::fingerprint<T>()};
  }

  static detail::RegionRequest request(const Options& options) {
    const auto construct = [&fill = options.fill.function_](const detail::RegionMapping& mapping) {
      T* data = new (mapping.data()) T();
      if (fill) fill(*data, mapping.extra());
    };
    return {options.waiters, options.members, options.holds, options.extra_bytes,
            options.mode,    options.group,   data_type(),   construct};
  }

  std::shared_ptr<detail::Membership> membership_;
  T* data_;
  bool anonymous_;
};

}  // namespace latchkey
