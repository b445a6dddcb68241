// The `generate` command: writes a log with many clients.
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/flags/flag.h"
#include "insert/generate.hpp"
#include "os/interrupt.hpp"
#include "status.hpp"

ABSL_FLAG(std::uint64_t, records, 1'000'000, "Records to insert, by all clients together");
ABSL_FLAG(std::uint64_t, size, 1, "Bytes of payload in each record");
ABSL_FLAG(std::uint32_t, pages, 0, "Write Generic records that each touch one of N pages, not messages");
ABSL_FLAG(unsigned, clients, 1, "Clients that insert at once");
ABSL_FLAG(bool, commit, false, "Have each record wait until fdatasync has made it durable");
ABSL_FLAG(bool, print_commits, false, "With --commit, print each record's number once it is durable");
ABSL_FLAG(std::string, page_init, "lockfree",
          "How WAL pages are prepared: lockfree, or the baseline: locked");
ABSL_FLAG(std::uint32_t, segment_mb, 16, "Size of a segment file in MiB: a power of two up to 1024");
ABSL_FLAG(std::uint64_t, switch_every, 0, "Switch to a new segment after every N records");
ABSL_FLAG(std::uint64_t, checkpoint_every, 0, "Insert a checkpoint's redo point after every N records");
ABSL_FLAG(std::uint64_t, restore_point_every, 0, "Insert restore points after_N, after_2N and so on");

namespace demo {
namespace {

absl::Status generate(const std::filesystem::path& dir) {
  const absl::StatusOr<insert::Workload> workload = workload_from_flags();
  RETURN_IF_ERROR(workload.status());
  const Fd interrupt = catch_interrupts();
  insert::Primary primary(dir, *workload);
  RETURN_IF_ERROR(primary.open());
  const absl::StatusOr<insert::Report> report = primary.run(interrupt.get());
  RETURN_IF_ERROR(report.status());

  if (absl::GetFlag(FLAGS_json)) {
    std::cout << report_json(*report) << '\n';
  } else {
    std::cout << absl::StrFormat("%-20s %12d\n%-20s %12s\n%-20s %12.3f\n", "records", report->records,
                                 "end LSN", wal::format_lsn(report->end), "seconds", report->seconds)
              << throughput_table(*report);
  }
  return absl::OkStatus();
}

}  // namespace

Command generate_command() {
  return {"generate",
          "Writes a new PostgreSQL 15 log into DIR, with clients that insert logical messages at once.",
          {"records=N", "size=BYTES", "pages=N", "clients=N", "commit", "print_commits", "page_init=WAY",
           "segment_mb=N", "switch_every=N", "checkpoint_every=N", "restore_point_every=N", "json"},
          generate};
}

absl::StatusOr<insert::Workload> workload_from_flags() {
  using insert::Record;
  const std::uint64_t size = absl::GetFlag(FLAGS_size);
  const std::uint64_t segment_size = std::uint64_t{absl::GetFlag(FLAGS_segment_mb)} << 20;
  insert::Workload workload = {.records = absl::GetFlag(FLAGS_records),
                               .clients = absl::GetFlag(FLAGS_clients),
                               .size = static_cast<std::uint32_t>(size),
                               .pages = absl::GetFlag(FLAGS_pages),
                               .segment_size = static_cast<std::uint32_t>(segment_size),
                               .commit = absl::GetFlag(FLAGS_commit),
                               .print_commits = absl::GetFlag(FLAGS_print_commits),
                               .switch_every = absl::GetFlag(FLAGS_switch_every),
                               .checkpoint_every = absl::GetFlag(FLAGS_checkpoint_every),
                               .restore_point_every = absl::GetFlag(FLAGS_restore_point_every)};
  workload.show_progress =
      !absl::GetFlag(FLAGS_json) && !workload.print_commits && ::isatty(STDERR_FILENO) != 0;
  RETURN_IF_ERROR(choose(FLAGS_page_init, {"lockfree", "locked"}, workload.page_init));

  const std::uint32_t max_size = workload.pages > 0 ? Record::kMaxPageChangeSize : Record::kMaxMessageSize;
  RETURN_IF_ERROR(
      require(size <= max_size,
              absl::StrFormat("--size is at most %d: PostgreSQL limits a record to 1020 MiB", max_size)));
  RETURN_IF_ERROR(require(size < 1024 || workload.records <= insert::Tail::kLimit / size, insert::kTooLong));
  RETURN_IF_ERROR(require(workload.clients >= 1 && workload.clients <= insert::kMaxClients,
                          absl::StrFormat("--clients must be from 1 to %d", insert::kMaxClients)));
  RETURN_IF_ERROR(
      require(wal::is_segment_size(segment_size), "--segment_mb must be a power of two up to 1024"));
  RETURN_IF_ERROR(require(workload.commit || !workload.print_commits, "--print_commits needs --commit"));
  return workload;
}

nlohmann::ordered_json report_json(const insert::Report& report) {
  return {{"records", report.records},
          {"bytes", report.bytes},
          {"flushes", report.flushes},
          {"end_lsn", wal::format_lsn(report.end)},
          {"seconds", report.seconds},
          {"records_per_second", static_cast<double>(report.records) / report.seconds}};
}

std::string throughput_table(const insert::Report& report) {
  return absl::StrFormat("%-20s %12d\n%-20s %12.0f\n%-20s %12.1f\n", "flushes", report.flushes,
                         "records a second", static_cast<double>(report.records) / report.seconds,
                         "MB a second", static_cast<double>(report.bytes) / 1e6 / report.seconds);
}

}  // namespace demo
