// The writing half of a server: clients, the ring that they fill, and the flusher that empties it into files.
#pragma once

#include <deque>
#include <filesystem>
#include <latchkey/region.hpp>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "insert/client.hpp"
#include "os/worker.hpp"
#include "wal/segment_writer.hpp"

namespace demo::insert {

inline constexpr char kTooLong[] = "a log can be at most 254 GiB long: lower --records or --size";

struct Report {
  std::uint64_t records = 0;
  std::uint64_t bytes = 0;
  std::uint64_t flushes = 0;
  Lsn end = 0;
  double seconds = 0;
};

class Primary {
 public:
  Primary(const std::filesystem::path& dir, const Workload& workload);
  ~Primary();

  // Creates an empty log, and forks the clients if they are processes. Call it before starting any thread.
  absl::Status open();

  // Runs the workload. If `interrupt` becomes readable, the log is ended cleanly and the result is a
  // CancelledError.
  absl::StatusOr<Report> run(int interrupt);

  // Has each client stop after its current record. Any thread may call it.
  void stop() { shared_.gate.close(); }

  // How far the log's files are final. Closed when the log ends, for whatever reason.
  latchkey::Watermark& flushed() { return shared_.ring.flushed(); }

 private:
  void start_clients(Worker::Kind kind);
  absl::Status run_client_process(unsigned index);
  absl::Status run_flusher();
  absl::Status watch_clients(int interrupt);
  void abort();

  const Workload workload_;
  const Geometry geometry_;
  const std::vector<std::byte> payload_;
  wal::SegmentWriter files_;
  std::uint64_t flushes_ = 0;
  std::optional<latchkey::Region<Shared>> region_;  // For processes,
  std::unique_ptr<Shared> own_;                     // or for threads.
  Shared& shared_;
  std::deque<Worker> clients_;
};

}  // namespace demo::insert
