// The layout of a Region's file. docs/processes.md describes it; any change needs a new kRegionFormat.
#pragma once

#include <latchkey/detail/lock/holds.hpp>
#include <latchkey/detail/region/file_system.hpp>
#include <latchkey/detail/region/fnv.hpp>
#include <latchkey/detail/region/joins.hpp>
#include <latchkey/detail/region/member_slot.hpp>
#include <latchkey/detail/runtime/region_registry.hpp>

#include <sys/mman.h>

#include <algorithm>

namespace latchkey::detail {

inline constexpr std::array<char, 8> kRegionMagic{'l', 'a', 't', 'c', 'h', 'k', 'e', 'y'};
inline constexpr std::uint32_t kRegionFormat = 3;
inline constexpr std::size_t kMostWaiters = std::size_t{1} << 18;
inline constexpr std::size_t kLockNotes = 128;

// What a program expects of the user's data.
struct DataType {
  std::uint64_t size = 0;
  std::uint64_t alignment = 0;
  std::uint64_t version = 0;
  std::uint64_t fingerprint = 0;
};

using BootId = std::array<char, 40>;

// All zeros where /proc cannot say.
inline Result<BootId> current_boot() noexcept {
  BootId id{};
  const auto file = Descriptor::open(AT_FDCWD, "/proc/sys/kernel/random/boot_id", O_RDONLY);
  if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
    return Error(errno, "needs the boot id, which cannot be read");
  }
  return ::syscall(SYS_read, file.get(), id.data(), id.size()) > 0 ? id : BootId{};
}

inline Result<std::uint64_t> random_bits() noexcept {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof bits) != 0) return Error(errno, "needs a random number from getrandom");
  return bits;
}

// The start of the file. It never changes.
struct RegionHeader {
  std::array<char, 8> magic = kRegionMagic;
  std::uint32_t format = kRegionFormat;
  std::uint32_t mutex_size = sizeof(pthread_mutex_t);  // It differs between architectures.
  std::uint64_t members = 0;
  std::uint32_t waiters = 0;
  std::uint32_t holds = 0;
  DataType data;
  std::uint64_t extra_size = 0;
  std::uint64_t instance = 0;  // Random: tells this Region from others that have had its path.
  BootId boot{};
  std::uint64_t checksum = 0;

  [[nodiscard]] std::uint64_t sum() const noexcept {
    return Fnv().add({reinterpret_cast<const char*>(this), offsetof(RegionHeader, checksum)}).value();
  }

  [[nodiscard]] bool within_limits() const noexcept {
    constexpr std::size_t kLargest = RegionRegistry::kLargestRegion / 4;
    return members >= 1 && members <= kMostMembers && waiters >= 1 && waiters <= kMostWaiters && holds >= 1 &&
           holds <= kMostWaiters && data.size <= kLargest && extra_size <= kLargest;
  }
};

// What the members change, apart from their own rows.
struct RegionControl {
  TableHeader<Platform> table;
  std::atomic<PeerId> creator{};
  std::atomic<std::uint32_t> next_member{0};  // Slots are taken in turn, so that each is reused rarely.
  Joins<Platform> joins;
};

// Where each part begins.
struct RegionOffsets {
  explicit RegionOffsets(const RegionHeader& header) noexcept
      : members(after(control, sizeof(RegionControl))),
        borrowers(after(members, header.members * sizeof(MemberSlot))),
        wait_slots(after(borrowers, header.waiters * sizeof(MemberId))),
        notes(after(wait_slots, header.waiters * sizeof(Slot<Platform>))),
        lock_notes(after(notes, header.waiters * sizeof(WaitNote<Platform>))),
        buckets(after(lock_notes, kLockNotes * sizeof(LockNote<Platform>))),
        holds(after(buckets, Platform::kBuckets * sizeof(Bucket<Platform>))),
        data(after(holds, header.holds * sizeof(Hold<Platform>), kPage)),
        extra(after(data, header.data.size, kLargestPage)),
        end(after(extra, header.extra_size, kPage)) {}

  static constexpr std::size_t kPage = RegionRegistry::kPage;
  static constexpr std::size_t kLargestPage = 65536;  // AArch64 kernels use 4, 16 or 64 KiB.
  static constexpr std::size_t after(std::size_t start, std::size_t size,
                                     std::size_t alignment = 64) noexcept {
    return (start + size + alignment - 1) / alignment * alignment;
  }

  std::size_t control = after(0, sizeof(RegionHeader));
  std::size_t members, borrowers, wait_slots, notes, lock_notes, buckets, holds, data, extra, end;
};

// A change to any of these needs a new kRegionFormat.
static_assert(kRegionFormat == 3 && sizeof(RegionHeader) == 128 && sizeof(RegionControl) == 128 &&
              sizeof(MemberSlot) == 128 && sizeof(Slot<Platform>) == 64 &&
              sizeof(WaitNote<Platform>) == 128 && sizeof(LockNote<Platform>) == 192 &&
              sizeof(WaitQueue<Platform>) == 24 && sizeof(Bucket<Platform>) == 64 && Platform::kLanes == 10 &&
              sizeof(Hold<Platform>) == 64);
static_assert(Joins<Platform>::kKey >> kStateFlagBits == RegionOffsets::after(0, sizeof(RegionHeader)));

// Reads the header without mapping the file, and checks it and the file's size.
inline Result<RegionHeader> read_header(const OpenFile& file) noexcept {
  const auto file_size = static_cast<std::size_t>(file.status.st_size);
  if (file_size == 0) return Error(ENODATA, "is an empty file");
  RegionHeader header{.magic = {}, .data = {}};
  const ssize_t size = ::pread(file.fd.get(), &header, sizeof header, 0);
  if (size < 0) return Error(errno, "cannot be read");
  if (header.magic != kRegionMagic) return Error(EBADMSG, "is not a latchkey region, or is damaged");
  if (size != sizeof header) return Error(EBADMSG, "is damaged: it is cut short");
  if (header.format != kRegionFormat) {
    return Error(EPROTO, "has format version ", header.format, ", and this program reads version ",
                 kRegionFormat, "; stop its members and remove it");
  }
  if (header.checksum != header.sum() || !header.within_limits()) {
    return Error(EBADMSG, "is damaged: its header fails its check");
  }
  if (header.mutex_size != sizeof(pthread_mutex_t)) return Error(EPROTO, "has another architecture's layout");
  if (const std::size_t expected = RegionOffsets(header).end; file_size != expected) {
    return Error(EBADMSG, "is damaged: it has ", file_size, " bytes, not ", expected);
  }
  return header;
}

// A Region's file in memory. It keeps its own copy of the header, so a stray write cannot move its bounds.
class RegionMapping {
 public:
  static Result<RegionMapping> map(int file, const RegionHeader& header, int protection) noexcept {
    void* memory = ::mmap(nullptr, RegionOffsets(header).end, protection, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return Error(errno, "cannot be mapped");
    RegionMapping mapping(header, static_cast<std::byte*>(memory));
    if (!mapping.plausible()) return Error(EBADMSG, "is damaged: its tables are out of range");
    return mapping;
  }

  RegionMapping(RegionMapping&& other) noexcept
      : RegionMapping(other.header_, std::exchange(other.base_, nullptr)) {}
  RegionMapping& operator=(RegionMapping&&) = delete;
  ~RegionMapping() {
    if (base_ != nullptr) ::munmap(base_, at_.end);
  }

  [[nodiscard]] const RegionHeader& header() const noexcept { return header_; }
  [[nodiscard]] const RegionOffsets& offsets() const noexcept { return at_; }
  [[nodiscard]] std::byte* base() const noexcept { return base_; }
  [[nodiscard]] RegionControl& control() const noexcept { return array<RegionControl>(at_.control, 1)[0]; }
  [[nodiscard]] std::span<MemberSlot> member_slots() const noexcept {
    return array<MemberSlot>(at_.members, header_.members);
  }
  [[nodiscard]] std::byte* data() const noexcept { return base_ + at_.data; }
  [[nodiscard]] std::span<std::byte> extra() const noexcept {
    return array<std::byte>(at_.extra, header_.extra_size);
  }

  // Who has borrowed each WakeFd.
  [[nodiscard]] std::span<std::atomic<MemberId>> borrowers() const noexcept {
    return array<std::atomic<MemberId>>(at_.borrowers, header_.waiters);
  }

  void describe(Table<Platform>& table) const noexcept {
    table.header = &control().table;
    table.slot_array.attach(array<Slot<Platform>>(at_.wait_slots, header_.waiters));
    table.notes.attach(array<WaitNote<Platform>>(at_.notes, header_.waiters));
    table.lock_notes = array<LockNote<Platform>>(at_.lock_notes, kLockNotes);
    table.buckets = array<Bucket<Platform>>(at_.buckets, Platform::kBuckets).data();
    table.holds = array<Hold<Platform>>(at_.holds, header_.holds).data();
    table.hold_capacity = header_.holds;
    table.capacity = header_.waiters;
    table.base = reinterpret_cast<std::uintptr_t>(base_);
    table.size = at_.end;
  }

  // Checks the ranges in the tables, which change and so have no checksum. Members may be running meanwhile.
  [[nodiscard]] bool plausible() const noexcept {
    for (std::size_t number = 0; number < member_slots().size(); ++number) {
      const PeerId id = member_slots()[number].occupancy().last();
      if (id != PeerId{} && member_index(id) != number) return false;
    }
    const auto in_range = [this](const Slot<Platform>& slot) {
      const std::uint64_t state = slot.state.load(std::memory_order_relaxed);
      const WaitKey key = key_in(state);
      const std::size_t offset = key >> kStateFlagBits;
      const std::uint32_t parent = slot.parent.load(std::memory_order_relaxed);
      return (parent == 0 || parent / kMostChildren - 1 < header_.waiters) &&
             slot.park_word.load(std::memory_order_relaxed) >> kParkFlagBits <= header_.waiters &&
             slot.next_watcher.load(std::memory_order_relaxed) <= header_.waiters &&
             ((state & kLinked) == 0 || offset % alignof(WaitQueue<Platform>) == 0) &&
             (key == 0 || key == Joins<Platform>::kKey || (offset >= at_.buckets && offset < at_.end));
    };
    return std::ranges::all_of(array<Slot<Platform>>(at_.wait_slots, header_.waiters), in_range) &&
           control().table.extent.load(std::memory_order_relaxed) <= header_.waiters;
  }

 private:
  RegionMapping(const RegionHeader& header, std::byte* base) noexcept
      : header_(header), at_(header), base_(base) {}

  template <class T>
  [[nodiscard]] std::span<T> array(std::size_t offset, std::size_t count) const noexcept {
    return {reinterpret_cast<T*>(base_ + offset), count};
  }

  RegionHeader header_;
  RegionOffsets at_;
  std::byte* base_;
};

}  // namespace latchkey::detail
