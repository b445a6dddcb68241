// replay_demo generate: writes a log.
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/flags/flag.h"
#include "command.hpp"
#include "insert/geometry.hpp"
#include "insert/record.hpp"
#include "status.hpp"
#include "wal/segment_writer.hpp"

ABSL_FLAG(std::uint64_t, records, 1'000'000, "Records to insert");
ABSL_FLAG(std::uint32_t, size, 1, "Bytes of payload in each");
ABSL_FLAG(std::uint32_t, pages, 0, "Write Generic records that each touch one of N pages, not messages");
ABSL_FLAG(std::uint32_t, segment_mb, 16, "Size of a segment file in MiB: a power of two up to 1024");

namespace demo {
namespace {

using namespace insert;

absl::Status generate(const std::filesystem::path& dir) {
  const std::uint64_t records = absl::GetFlag(FLAGS_records);
  const std::uint32_t pages = absl::GetFlag(FLAGS_pages);
  if (absl::GetFlag(FLAGS_size) > Record::kMaxPageChangeSize) {
    return absl::InvalidArgumentError("--size is past PostgreSQL's limit of 1020 MiB for a record");
  }
  const std::uint64_t segment_size = std::uint64_t{absl::GetFlag(FLAGS_segment_mb)} << 20;
  if (!wal::is_segment_size(segment_size)) return absl::InvalidArgumentError("bad --segment_mb");
  const std::vector payload(absl::GetFlag(FLAGS_size), std::byte{'a'});
  const Geometry geometry = {static_cast<std::uint32_t>(segment_size), std::random_device()()};
  wal::SegmentWriter writer(dir, geometry.segment_size, false);
  RETURN_IF_ERROR(writer.prepare_folder());

  Lsn written = geometry.first_page();
  std::vector<std::byte> buffer;
  const auto end = [&] { return written + buffer.size(); };
  const auto put = [&](Bytes bytes) { buffer.insert(buffer.end(), bytes.begin(), bytes.end()); };
  const auto put_header = [&](std::uint32_t remaining) {
    const wal::LongPageHeader header = geometry.header(end(), remaining);
    put(std::as_bytes(std::span(&header, 1)).first(geometry.header_size(end())));
  };
  put_header(0);
  Lsn previous = 0;
  for (std::uint64_t number = 0; number < records; ++number) {
    Record record = pages > 0 ? Record::page_change(number % pages, 0, payload) : Record::message(payload);
    record.stamp(number);
    record.link(std::exchange(previous, end()), record.body_crc());
    std::uint32_t remaining = record.size();
    const std::byte zeros[8] = {};
    for (Bytes bytes : {record.head(), record.rest(), Bytes(zeros, -remaining % 8)}) {
      while (!bytes.empty()) {
        const std::uint32_t count = std::min(bytes.size(), left_on_page(end()));
        put(bytes.first(count));
        bytes = bytes.subspan(count);
        remaining -= std::min(remaining, count);
        if (end() % kPageSize == 0) put_header(remaining);
      }
    }
    if (buffer.size() < 1 << 18) continue;
    RETURN_IF_ERROR(writer.write(kTimeline, std::exchange(written, end()), buffer));
    buffer.clear();
  }
  RETURN_IF_ERROR(writer.write(kTimeline, written, buffer));
  std::cout << nlohmann::json{{"records", records}, {"end_lsn", wal::format_lsn(end())}} << '\n';
  return absl::OkStatus();
}

}  // namespace

Command generate_command() {
  return {"generate",
          "Writes a new PostgreSQL 15 log of logical messages.",
          {"records=N", "size=BYTES", "pages=N", "segment_mb=N", "json"},
          generate};
}

}  // namespace demo
