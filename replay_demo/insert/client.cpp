#include "insert/client.hpp"

#include <unistd.h>

#include <tuple>

#include "absl/strings/str_cat.h"
#include "os/fd.hpp"

namespace demo::insert {
namespace {

class Session {
 public:
  Session(Shared& shared, const Workload& workload, Bytes payload, unsigned index)
      : shared_(shared),
        workload_(workload),
        payload_(payload),
        client_(ring_.client(index)),
        message_(Record::message(payload)) {}

  // Returns how many records it inserted.
  std::uint64_t run(std::uint64_t first) {
    std::uint64_t count = 0;
    for (std::uint64_t number = first; number < workload_.records; number += workload_.clients) {
      if (!wait_until_due(number)) break;
      const Reservation place = insert(number);
      if (!place || !commit(number, place.end)) break;
      ++count;
      if (!insert_extras(number + 1)) break;
    }
    return count;
  }

 private:
  bool wait_until_due(std::uint64_t number) {
    if (workload_.rate > 0) {
      const std::chrono::duration<double> offset(static_cast<double>(number) / workload_.rate);
      // The gate never reaches 2, so this sleeps unless it is closed.
      std::ignore = shared_.gate.wait_until(shared_.began + offset, 2);
    }
    return !shared_.gate.closed();
  }

  Reservation insert(std::uint64_t number) {
    const std::uint64_t stamp = workload_.live ? Clock::now().time_since_epoch().count() : number;
    if (workload_.pages == 0) {
      message_.stamp(stamp);
      return ring_.insert(client_, message_);
    }
    return ring_.insert_with_redo(client_, [&](Lsn redo) {
      Record record = Record::page_change(number % workload_.pages, redo, payload_);
      record.stamp(stamp);
      return record;
    });
  }

  bool commit(std::uint64_t number, Lsn end) {
    if (!workload_.commit) {
      if (workload_.live) ring_.request_flush(end);
      return true;
    }
    if (!ring_.commit(end)) return false;
    if (workload_.print_commits) {
      const std::string line = absl::StrCat(number, "\n");  // One write, so that clients' lines do not mix.
      check(::write(STDOUT_FILENO, line.data(), line.size()), "write to standard output");
    }
    return true;
  }

  bool insert_extras(std::uint64_t records) {
    const auto due = [&](std::uint64_t every) { return every != 0 && records % every == 0; };
    const auto flush = [&](Reservation place) {
      if (place) ring_.request_flush(place.end);
      return static_cast<bool>(place);
    };
    if (due(workload_.checkpoint_every) && !flush(ring_.insert_redo_point(client_))) return false;
    if (due(workload_.restore_point_every)) {
      const Record point = Record::restore_point(absl::StrCat("after_", records));
      if (!flush(ring_.insert(client_, point))) return false;
    }
    return !due(workload_.switch_every) || flush(ring_.switch_segment(client_));
  }

  Shared& shared_;
  Ring& ring_ = shared_.ring;
  const Workload workload_;
  Bytes payload_;
  Ring::Client& client_;
  Record message_;
};

}  // namespace

absl::Status run_client(Shared& shared, const Workload& workload, Bytes payload, unsigned index) {
  if (shared.gate.wait(1)) shared.inserted[index] = Session(shared, workload, payload, index).run(index);
  return absl::OkStatus();
}

}  // namespace demo::insert
