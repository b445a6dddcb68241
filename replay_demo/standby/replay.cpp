#include "standby/replay.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/flags/flag.h"
#include "os/interrupt.hpp"
#include "status.hpp"

ABSL_FLAG(unsigned, physical, 0, "Senders that stream raw WAL as it is flushed");
ABSL_FLAG(unsigned, logical, 0, "Senders that stream whole records as they are replayed");
ABSL_FLAG(unsigned, readers, 0, "Readers that wait for a record and check that its pages show it");
ABSL_FLAG(std::string, mirror, "", "Have the first physical subscriber write a copy of the log there");
ABSL_FLAG(std::string, until, "", "Stop after this restore point, not at the log's end");
ABSL_FLAG(std::string, wakeup, "watermark",
          "How followers are woken after each record: watermark, cv,\nor a baseline: locked_cv, scan, none");
ABSL_FLAG(unsigned, max_senders, 0, "Sender slots, in use or not (default: as many as there are senders)");
ABSL_FLAG(bool, processes, false, "Run the replayer, each sender and any client as a process of its own");
ABSL_FLAG(std::string, liveness, "peer",
          "How a replayer process looks for its supervisor after each record:\npeer, or a baseline: pipe, "
          "pipe32, none");

namespace demo {
namespace {

absl::Status replay(const std::filesystem::path& dir) {
  absl::StatusOr<standby::Options> options = standby_options();
  RETURN_IF_ERROR(options.status());
  const absl::StatusOr<wal::Log> log = wal::Log::open(dir);
  RETURN_IF_ERROR(log.status());

  const Fd interrupt = catch_interrupts();
  options->interrupt = interrupt.get();
  const bool json = absl::GetFlag(FLAGS_json);
  if (!json && ::isatty(STDERR_FILENO) != 0) {
    options->on_progress = [&](wal::Lsn replayed) {
      std::cerr << absl::StrFormat("\rreplayed %d of %d MiB",
                                   (std::max(replayed, log->start) - log->start) >> 20,
                                   (log->end - log->start) >> 20);
    };
  }
  const absl::StatusOr<standby::Report> report = run_standby(*log, *options);
  if (options->on_progress) std::cerr << "\r\x1b[K";
  RETURN_IF_ERROR(report.status());
  std::cout << (json ? report_json(*report).dump() + '\n' : report_table(*report));
  return absl::OkStatus();
}

}  // namespace

Command replay_command() {
  return {"replay",
          "Replays the WAL of PostgreSQL 15 to 18 in DIR: a pg_wal folder, an archive or pg_receivewal's.",
          {"physical=N", "logical=N", "readers=N", "mirror=DIR", "until=RESTORE_POINT", "wakeup=WAY",
           "max_senders=N", "processes", "liveness=WAY", "json"},
          replay};
}

absl::StatusOr<standby::Options> standby_options() {
  using standby::kMaxReaders, standby::kMaxSenders;
  standby::Options options;
  options.physical = absl::GetFlag(FLAGS_physical);
  options.logical = absl::GetFlag(FLAGS_logical);
  options.readers = absl::GetFlag(FLAGS_readers);
  options.max_senders = absl::GetFlag(FLAGS_max_senders);
  options.processes = absl::GetFlag(FLAGS_processes);
  options.mirror = absl::GetFlag(FLAGS_mirror);
  options.until = absl::GetFlag(FLAGS_until);
  RETURN_IF_ERROR(choose(FLAGS_wakeup, {"watermark", "cv", "locked_cv", "scan", "none"}, options.wakeup));
  RETURN_IF_ERROR(choose(FLAGS_liveness, {"peer", "pipe", "pipe32", "none"}, options.liveness));

  const std::uint64_t senders = std::uint64_t{options.physical} + options.logical;
  RETURN_IF_ERROR(
      require(senders <= kMaxSenders && options.max_senders <= kMaxSenders,
              absl::StrFormat("--physical plus --logical, and --max_senders, are at most %d", kMaxSenders)));
  if (options.max_senders == 0) options.max_senders = senders;
  RETURN_IF_ERROR(
      require(senders <= options.max_senders,
              absl::StrFormat("--max_senders=%d is too few for %d senders", options.max_senders, senders)));
  RETURN_IF_ERROR(
      require(options.readers <= kMaxReaders, absl::StrFormat("--readers is at most %d", kMaxReaders)));
  RETURN_IF_ERROR(
      require(options.mirror.empty() || options.physical > 0, "--mirror needs --physical=1 or more"));
  RETURN_IF_ERROR(require(options.processes || options.liveness == standby::Liveness::kPeer,
                          "--liveness needs --processes"));
  return options;
}

}  // namespace demo
