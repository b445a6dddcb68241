// The demo's reservation and page preparation, on a ring of two pages.
#include "platform.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "insert/ring.hpp"
#include "wal/reader.hpp"

namespace latchkey::model {
namespace {

namespace wal = demo::wal;
using namespace demo::insert;

// A client that inserts this dies in mid-record.
constexpr std::array<std::byte, 200> kLethalPayload = {};
struct Death {};

// Each access writes a Plain of its own and reads those of all earlier accesses to the same bytes. So Relacy
// reports a race unless they happened before it.
class CheckedMemory {
 public:
  static constexpr std::size_t kSize = 2 * kPageSize;
  static constexpr std::size_t kBatch = kPageSize;

  CheckedMemory() { bytes_.fill(std::byte{0xEE}); }

  void write(Lsn lsn, Bytes bytes) {
    if (std::to_address(bytes.end()) == kLethalPayload.end()) throw Death();
    std::ranges::copy(bytes, access(lsn, bytes.size()));
  }
  Bytes read(Lsn from, Lsn to) { return {access(from, to - from), to - from}; }

 private:
  struct Access {
    std::size_t from = 0;
    std::size_t to = 0;
    Plain<bool> done;
  };

  std::byte* access(Lsn lsn, std::size_t size) {
    const std::size_t from = lsn % kSize;
    for (const Access& earlier : accesses_) {
      if (earlier.from < from + size && from < earlier.to) require(earlier.done);
    }
    Access& added = accesses_.emplace_back();
    added.from = from;
    added.to = from + size;
    added.done = true;
    return &bytes_[from];
  }

  std::deque<Access> accesses_;
  std::array<std::byte, kSize> bytes_;
};

// A ring, two clients and a disk.
class Server {
 public:
  // Segments of two pages, to keep a switch short.
  static constexpr Geometry kGeometry = {.segment_size = 2 * kPageSize};

  explicit Server(PageInit page_init = PageInit::kLockFree) { ring.open(kGeometry, 2, page_init); }

  static Bytes payload(std::size_t size) {
    static constexpr std::array<std::byte, 3 * kPageSize> kBytes = {};
    return Bytes(kBytes).first(size);
  }

  Reservation insert(unsigned client, std::size_t size) {
    const Record record = Record::message(payload(size));
    return ring.insert(ring.client(client), record);
  }

  // Whether the commit was acknowledged, which it may be only once it is synced.
  bool commit(Reservation place) {
    const bool acknowledged = place && ring.commit(place.end);
    if (acknowledged) require(synced_.get() >= place.end);
    return acknowledged;
  }

  void flush(bool sync_works = true) {
    const auto write = [&](Lsn lsn, Bytes bytes) {
      require(lsn == written());
      disk_.insert(disk_.end(), bytes.begin(), bytes.end());
      return true;
    };
    ring.flush(write, [&] {
      if (sync_works) synced_.edit() = written();
      return sync_works;
    });
  }

  void run_clients(const std::function<void()>& first, const std::function<void()>& second) {
    Atomic<int> running = 2;
    const auto leave = [&] {
      if (running.fetch_sub(1, std::memory_order_acq_rel) == 1) ring.finish();
    };
    run({[&] { first(), leave(); }, [&] { second(), leave(); }, [&] { flush(); }});
  }

  // Counts the whole records on disk. The standby's reader checks each page header, link and CRC.
  unsigned replay() const {
    wal::Reader reader({.segment_size = kGeometry.segment_size}, kGeometry.first_page());
    reader.feed(kGeometry.first_page(), disk_);
    unsigned count = 0;
    while (reader.next() != nullptr) ++count;
    require(reader.fault() == wal::Fault::kNone);
    return count;
  }

  BasicRing<Platform, CheckedMemory, 2> ring;

 private:
  Lsn written() const { return kGeometry.first_page() + disk_.size(); }

  std::vector<std::byte> disk_;
  Ghost<Lsn> synced_;
};

constexpr Search kSearch = at_random(5000);
constexpr Search kSearchOfLongRecords = only_at_random(10'000);

TEST(WalRing, ReservationsAreLinkedAndUseTheLastRedoPoint) {
  check(kEverySchedule, [] {
    Process process;
    Server server;
    std::array<Reservation, 3> places;
    Lsn used = 0;
    const auto insert_page_change = [&] {
      places[2] = server.ring.insert_with_redo(server.ring.client(1), [&](Lsn redo) {
        used = redo;
        return Record::page_change(0, redo, {});
      });
    };
    run({[&] {
           places[0] = server.ring.insert_redo_point(server.ring.client(0));
           places[1] = server.ring.insert_redo_point(server.ring.client(0));
         },
         insert_page_change});
    require(used == places[2].previous);  // Only redo points can come before it.

    std::ranges::sort(places, {}, &Reservation::start);
    Reservation last = {.end = Server::kGeometry.first_record()};
    for (const Reservation& place : places) {
      require(place.previous == last.start && place.start == last.end);
      last = place;
    }
  });
}

TEST(WalRing, ACommitIsAcknowledgedOnlyOnceAllBeforeItIsSynced) {
  check(kSearch, [] {
    Process process;
    Server server;
    server.run_clients([&] { require(server.commit(server.insert(0, 1))); },
                       [&] { server.insert(1, 1), server.insert(1, 1); });
    require(server.replay() == 3);
  });
}

void check_page_preparation(PageInit page_init) {
  check(kSearchOfLongRecords, [=] {
    Process process;
    Server server(page_init);
    // One record is larger than the ring. The other fills its page exactly if it comes first.
    server.run_clients([&] { server.insert(0, 2 * kPageSize + 100); },
                       [&] { server.insert(1, kPageSize - 40 - 55); });
    require(server.replay() == 2);
  });
}

TEST(WalRing, PagesAreReusedOnlyOnceWrittenWithoutALock) { check_page_preparation(PageInit::kLockFree); }
TEST(WalRing, PagesAreReusedOnlyOnceWrittenUnderTheLock) { check_page_preparation(PageInit::kLocked); }

TEST(WalRing, ASwitchLeavesRoomForNoOtherRecord) {
  check(kSearch, [] {
    Process process;
    Server server;
    server.run_clients([&] { server.ring.switch_segment(server.ring.client(0)); },
                       [&] { server.insert(1, 1); });
    require(server.replay() == 2);
  });
}

TEST(WalRing, AFailedSyncReleasesEveryClientAndAcknowledgesNothing) {
  check(kSearch, [] {
    Process process;
    Server server;
    run({[&] { require(!server.commit(server.insert(0, 3 * kPageSize))); },
         [&] { require(!server.commit(server.insert(1, 1))); }, [&] { server.flush(/*sync_works=*/false); }});
  });
}

TEST(WalRing, AnAbortInMidRecordLeavesAValidPrefix) {
  check(kSearchOfLongRecords, [] {
    Process process;
    Server server;
    bool acknowledged = false;
    run({[&] { acknowledged = server.commit(server.insert(0, 2 * kPageSize)); }, [&] { server.ring.abort(); },
         [&] { server.flush(); }});
    require(server.replay() >= unsigned{acknowledged});
  });
}

TEST(WalRing, AnAbortEndsTheWaitsForADeadClient) {
  check(Search{.preemptions = -1, .deep_preemptions = 0, .random = 5000}, [] {
    Process process;
    Server server;
    bool acknowledged = false;
    const auto die = [&] {
      const Record record = Record::message(kLethalPayload);
      try {
        server.ring.insert(server.ring.client(0), record);
      } catch (Death) {
        server.ring.abort();
      }
    };
    run({die, [&] { acknowledged = server.commit(server.insert(1, 1)); }, [&] { server.flush(); }});
    require(server.replay() >= unsigned{acknowledged});
  });
}

}  // namespace
}  // namespace latchkey::model
