// Damages a Region's file, and then inspects, opens, uses and removes it. Each step either works or throws a
// std::system_error, and an open that is refused changes nothing.
//
// The input is a byte of flags, then edits of three bytes each: a position and a value.
#include <latchkey/latchkey.hpp>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <sstream>

namespace {

namespace fs = std::filesystem;
using latchkey::detail::RegionHeader;
using latchkey::detail::RegionOffsets;
using namespace std::chrono_literals;

struct Shared {
  latchkey::ConditionVariable cv;
  latchkey::Watermark mark;
  latchkey::Latch latch;
  latchkey::SpinLock spin;
};
using Region = latchkey::Region<Shared>;

enum Flag : std::uint8_t { kRepairChecksum = 1, kRepairSize = 2, kCutShort = 4, kOpenOrCreate = 8 };

void require(bool holds, const char* what) {
  if (!holds) latchkey::detail::die(what);
}

std::string contents_of(const fs::path& file) {
  std::ostringstream contents;
  contents << std::ifstream(file).rdbuf();
  return contents.str();
}

struct Folder {
  Folder() { require(::mkdtemp(name.data()) != nullptr, "cannot make a folder"); }
  ~Folder() { ::rmdir(name.c_str()); }
  std::string name = "/dev/shm/latchkey-fuzz-XXXXXX";
};

void add_all(latchkey::WaitSet& set, const Region& region, std::uint64_t target) {
  set.add(region->cv.when([&region, target] { return region->mark.value() >= target; }), 0);
  set.add(region->mark.at_least(target), 1);
  set.add(region.membership_changed(), 2);
}

// A copy of a Region with two members, taken while they wait.
std::string snapshot(const fs::path& path) {
  const Region first = Region::create(path, {.waiters = 8, .members = 3});
  const Region second = Region::open(path);
  const latchkey::WaitLabel label("a label");
  latchkey::WaitSet set;
  add_all(set, second, 5);
  set.add(first->latch, 3);
  require(set.arm(), "nothing is ready yet");
  std::string bytes = contents_of(path);
  Region::remove(path);
  return bytes;
}

RegionHeader header_of(const std::string& file) {
  RegionHeader header;
  std::memcpy(&header, file.data(), sizeof header);
  return header;
}

// The user's data is zeroed: the library cannot check it, nor the links that hang from it.
std::string damaged(std::string file, std::uint8_t flags, std::span<const std::uint8_t> edits) {
  const RegionOffsets at(header_of(file));
  const std::size_t tables_end = at.lock_notes + sizeof(latchkey::detail::LockNote<latchkey::Platform>);
  std::size_t last = 0;
  for (; edits.size() >= 3; edits = edits.subspan(3)) {
    last = (edits[0] + 256U * edits[1]) % tables_end;
    file[last] = static_cast<char>(edits[2]);
  }
  RegionHeader header = header_of(file);
  if ((flags & kRepairChecksum) != 0) header.checksum = header.sum();
  std::memcpy(file.data(), &header, sizeof header);

  const std::size_t size = file.size();
  const bool resize =
      (flags & kRepairSize) != 0 && header.within_limits() && RegionOffsets(header).end < 1 << 20;
  file.resize(at.data);
  file.resize((flags & kCutShort) != 0 ? last : resize ? RegionOffsets(header).end : size);
  return file;
}

template <class Call>
bool works(Call call) {
  try {
    call();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void use(const Region& region) {
  require(region.peers() == std::vector{region.self()}, "a copy has no member but the one who opened it");
  static_cast<void>(region.creator().alive());
  static_cast<void>(region.waiters());
  require(!region.lock(region->spin).owner_died(), "a free lock has no dead owner");
  static_cast<void>(region->latch.wait_for(1us));

  // Until the table is full, so that it takes the slots of the dead.
  std::deque<latchkey::WaitSet> sets;
  std::size_t armed = 0;
  works([&] {
    for (; armed < 3; ++armed) {
      add_all(sets.emplace_back(), region, 1);
      static_cast<void>(sets.back().arm());  // Clearing away the dead may wake it.
    }
  });
  region->mark.advance(1);
  region->cv.notify_one();
  for (std::size_t i = 0; i < armed; ++i) require(sets[i].poll().size() == 2, "two sources are ready");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Folder folder;
  static const fs::path path = fs::path(folder.name) / "region";
  static const std::string whole = snapshot(path);
  if (size == 0) return 0;
  const std::string file = damaged(whole, data[0], {data + 1, size - 1});
  std::ofstream(path) << file;

  works([] { static_cast<void>(latchkey::inspect(path)); });
  std::optional<Region> region;
  const bool may_create = (data[0] & kOpenOrCreate) != 0;
  if (works(
          [&] { region = may_create ? Region::open_or_create(path, {.waiters = 8}) : Region::open(path); })) {
    works([&] { use(*region); });
    region.reset();
  } else {
    require(contents_of(path) == file, "a refused open changed the file");
  }
  if (!works([] { Region::remove(path); })) fs::remove(path);
  require(fs::is_empty(folder.name), "something is left");
  return 0;
}
