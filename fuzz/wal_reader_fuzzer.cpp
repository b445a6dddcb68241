// The input is a script for a LogBuilder, so CRCs, links and page headers are right unless the script breaks
// them, and mutations reach what lies behind those checks.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>
#include <cstdlib>

#include "../tests/demo/log_builder.hpp"
#include "wal/log.hpp"

namespace {

using namespace demo;
using test::Buffer;
using test::LogBuilder;
using wal::Lsn;

constexpr Lsn kStart = LogBuilder::kStart;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

// Returns whether every record is known to be sound.
bool build(FuzzedDataProvider& input, LogBuilder& log) {
  bool sound = true;
  log.add_page_change(0);
  while (input.remaining_bytes() > 0 && log.bytes.size() < 2 * std::size_t{LogBuilder::kSegment}) {
    const int step = input.ConsumeIntegral<std::uint8_t>();
    if (step < 100) {
      const auto rmgr = static_cast<wal::Rmgr>(input.ConsumeIntegral<std::uint8_t>());
      const auto info = input.ConsumeIntegral<std::uint8_t>();
      Buffer body = input.ConsumeBytes<std::byte>(input.ConsumeIntegral<std::uint8_t>());
      if (step < 20) body.resize(body.size() + input.ConsumeIntegralInRange(0, 9000));  // Room for an image.
      log.add(rmgr, info, body);
      sound = false;
    } else if (step < 180) {
      log.add_filler(input.ConsumeIntegralInRange(29, 20000));
    } else if (step < 200) {
      log.add_filler(wal::kPageSize + 100);
      log.crash_at(log.end() - 1 - (log.end() - 1) % wal::kPageSize);
    } else if (step < 254) {  // Damage, aimed at a record's header or its page's.
      const Lsn record = log.records[input.ConsumeIntegralInRange<std::size_t>(0, log.records.size() - 1)];
      const Lsn target = (input.ConsumeBool() ? record : record - record % wal::kPageSize) +
                         input.ConsumeIntegralInRange(0, 39);
      if (target < log.end()) log.at(target) = std::byte{input.ConsumeIntegral<std::uint8_t>()};
      sound = false;
    } else {
      log.add_switch();
    }
  }
  return sound;
}

void drain(wal::Reader& reader, std::vector<Lsn>& found) {
  while (const wal::Record* record = reader.next()) {
    require(record->start + record->bytes.size() <= record->end, "a record lies within its bounds");
    require(record->main_data().size() <= record->bytes.size() - sizeof(wal::RecordHeader),
            "so does its data");
    record->is_restore_point("name");
    found.push_back(record->start);
  }
}

// Each piece has an allocation of its own, so that a read past its end is caught.
std::vector<Lsn> read_in_pieces(LogBuilder& log, Lsn piece_size) {
  wal::Reader reader(log.identity, kStart);
  std::vector<Lsn> found;
  while (reader.position() < log.end() && reader.fault() == wal::Fault::kNone) {
    Lsn end = reader.position() + piece_size;
    if (end % wal::kPageSize < sizeof(wal::LongPageHeader)) end += sizeof(wal::LongPageHeader);
    const Buffer piece(&log.at(reader.position()), &log.at(std::min(end, log.end()) - 1) + 1);
    reader.feed(reader.position(), piece);
    drain(reader, found);
  }
  return found;
}

void check_folder(const LogBuilder& built, const std::vector<Lsn>& expected, bool sound) {
  std::string dir = std::filesystem::temp_directory_path() / "latchkey-fuzz.XXXXXX";
  require(::mkdtemp(dir.data()) != nullptr, "there is a temporary folder");
  built.write(dir);
  const absl::StatusOr<wal::Log> log = wal::Log::open(dir);
  require(log.ok() || !sound, "a sound log opens");
  if (log.ok() && log->identity.segment_size == LogBuilder::kSegment) {
    wal::Files files(*log);
    wal::Reader reader(log->identity, log->start);
    std::vector<Lsn> found;
    while (reader.position() < log->end && reader.fault() == wal::Fault::kNone) {
      files.feed(reader, log->end);
      drain(reader, found);
    }
    const bool reported = !log->gap.ok() || reader.unread() < log->last_record;
    require(!(sound && reported), "a sound log shows no damage");
    require(reported || found.size() >= expected.size() || log->identity.magic != built.identity.magic ||
                log->identity.system_id != built.identity.system_id,
            "no record is dropped in silence");
  }
  std::filesystem::remove_all(dir);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  const Lsn piece_size = 8 * input.ConsumeIntegralInRange<Lsn>(4, 2000);
  const bool on_disk = input.ConsumeIntegral<std::uint8_t>() % 8 == 0;  // Far slower.
  LogBuilder log;
  const bool sound = build(input, log);

  const std::vector<Lsn> found = read_in_pieces(log, log.bytes.size());
  require(found == read_in_pieces(log, piece_size), "how the stream is cut makes no difference");
  require(found.size() <= log.records.size() &&
              std::ranges::equal(found, std::span(log.records).first(found.size())),
          "only records that were written are read, and none is skipped");
  require(!sound || found.size() == log.records.size(), "a sound log is read whole");
  if (on_disk) check_folder(log, found, sound);
  return 0;
}
