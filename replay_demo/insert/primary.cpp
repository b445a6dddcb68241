#include "insert/primary.hpp"

#include <iostream>
#include <latchkey/latchkey.hpp>
#include <numeric>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "os/limits.hpp"
#include "status.hpp"

namespace demo::insert {
namespace {

using namespace std::chrono_literals;

std::uint64_t new_system_id() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>(1)(random);
}

}  // namespace

Primary::Primary(const std::filesystem::path& dir, const Workload& workload)
    : workload_(workload),
      geometry_{workload.segment_size, new_system_id()},
      payload_(workload.size, std::byte{'a'}),
      files_(dir, workload.segment_size, workload.commit),
      region_(workload.processes ? std::optional(latchkey::Region<Shared>::anonymous()) : std::nullopt),
      own_(region_ ? nullptr : std::make_unique<Shared>()),
      shared_(region_ ? **region_ : *own_) {}

Primary::~Primary() { abort(); }

void Primary::abort() {
  stop();
  shared_.ring.abort();
}

absl::Status Primary::open() {
  raise_descriptor_limit();
  RETURN_IF_ERROR(files_.prepare_folder());
  const wal::LongPageHeader header = geometry_.header(geometry_.first_page(), 0);
  RETURN_IF_ERROR(files_.write(kTimeline, geometry_.first_page(), bytes_of(header)));
  shared_.ring.open(geometry_, workload_.clients, workload_.page_init);
  if (workload_.processes) start_clients(Worker::Kind::kProcess);
  return absl::OkStatus();
}

absl::StatusOr<Report> Primary::run(int interrupt) {
  std::optional<Worker> flusher;
  const absl::Cleanup release_all = [&] { abort(); };
  flusher.emplace(Worker::Kind::kThread, "flusher", [this] { return run_flusher(); });
  if (!workload_.processes) start_clients(Worker::Kind::kThread);
  shared_.began = Clock::now();
  shared_.gate.advance(1);

  absl::Status ending = watch_clients(interrupt);
  if (workload_.show_progress) std::cerr << "\r\x1b[K";
  if (!ending.ok() && !absl::IsCancelled(ending)) return ending;
  shared_.ring.finish();
  RETURN_IF_ERROR(flusher->join());

  const Lsn next = flushed().value();
  const Lsn page = page_of(next);
  const Report report = {.records = std::reduce(shared_.inserted.begin(), shared_.inserted.end()),
                         .bytes = next - geometry_.first_page(),
                         .flushes = flushes_,
                         .end = next == page + geometry_.header_size(page) ? page : next,
                         .seconds = std::chrono::duration<double>(Clock::now() - shared_.began).count()};
  if (ending.ok()) return report;
  return absl::CancelledError(absl::StrFormat("interrupted; the log holds %d records and ends at LSN %s",
                                              report.records, wal::format_lsn(report.end)));
}

void Primary::start_clients(Worker::Kind kind) {
  for (unsigned index = 0; index < workload_.clients; ++index) {
    clients_.emplace_back(kind, absl::StrCat("client ", index), [this, index] {
      return workload_.processes ? run_client_process(index)
                                 : run_client(shared_, workload_, payload_, index);
    });
  }
}

// The flusher dies with the supervisor. A second thread then aborts the ring, which ends whatever wait the
// client is in, so that none of those waits need know about processes.
absl::Status Primary::run_client_process(unsigned index) {
  const std::jthread watcher([this](const std::stop_token& done) {
    if (latchkey::wait_any(region_->creator().exited(), done) == 0) abort();
  });
  return run_client(shared_, workload_, payload_, index);
}

// The first error is final: a second fdatasync could succeed although the first lost data.
absl::Status Primary::run_flusher() {
  const absl::Cleanup release_all = [&] { abort(); };
  absl::Status status;
  shared_.ring.flush(
      [&](Lsn lsn, Bytes bytes) {
        status = lsn < Tail::kLimit ? files_.write(kTimeline, lsn, bytes) : absl::OutOfRangeError(kTooLong);
        return status.ok();
      },
      [&] {
        ++flushes_;
        status = files_.sync();
        return status.ok();
      });
  return status;
}

absl::Status Primary::watch_clients(int interrupt) {
  constexpr std::uint64_t kInterrupt = kMaxClients;  // A client's tag is its index.
  latchkey::WaitSet set;
  std::vector<latchkey::Source> done;
  done.reserve(clients_.size());
  for (const Worker& client : clients_)
    done.push_back(set.add(client.done(), latchkey::Io::readable, done.size()));
  const latchkey::Source interrupted = set.add(interrupt, latchkey::Io::readable, kInterrupt);

  absl::Status ending;
  for (std::size_t running = clients_.size(); running > 0;) {
    if (workload_.show_progress) std::cerr << "\rflushed up to LSN " << wal::format_lsn(flushed().value());
    for (const latchkey::Event& event : workload_.show_progress ? set.wait_for(200ms) : set.wait()) {
      if (event.tag == kInterrupt) {
        set.remove(interrupted);
        ending = absl::CancelledError();
        stop();
        continue;
      }
      set.remove(done[event.tag]);
      --running;
      // Nobody else can fill a place that it had reserved, and the log cannot go on past a gap.
      if (const absl::Status status = clients_[event.tag].join(); !status.ok()) {
        return absl::InternalError(absl::StrCat(status.message(), "; the log is whole up to LSN ",
                                                wal::format_lsn(flushed().value())));
      }
    }
  }
  return ending;
}

}  // namespace demo::insert
