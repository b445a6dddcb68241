// A ring of WAL pages that many clients fill at once and one flusher empties.
//
//      flushed      written         finished              reserved       ready = written + the ring's size
//   ------|------------|---------------|---------------------|-------------|--->  LSN
//         | not synced | to be written | clients are copying |    room     |
//
// The ring holds no pointers, so it works in a Region. Every wait gives up once the ring is aborted.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <latchkey/condition_variable.hpp>
#include <latchkey/mutex.hpp>
#include <latchkey/watermark.hpp>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "insert/geometry.hpp"
#include "insert/record.hpp"
#include "insert/reservation.hpp"

namespace demo::insert {

enum class PageInit : std::uint8_t {
  // The one record that reaches a page first writes its header. Nothing is zeroed: records write their own
  // padding, and the flusher reads only what they have finished. So nobody waits for another's preparation.
  kLockFree,
  // The baseline, after PostgreSQL: whoever needs a page zeroes it, and all before it, under one lock.
  kLocked,
};

// The ring's bytes, addressed by LSN. Unasked, the flusher writes whenever a batch is full.
template <class T>
concept PageMemory = requires(T memory, Lsn lsn, Bytes bytes) {
  requires T::kBatch % kPageSize == 0 && T::kSize % T::kBatch == 0;
  memory.write(lsn, bytes);
  { memory.read(lsn, lsn) } -> std::same_as<Bytes>;
};

template <class Platform, PageMemory Memory, std::size_t kMaxClients>
class BasicRing {
 public:
  // A client's place in the ring, for one thread at a time.
  class alignas(64) Client {
    friend BasicRing;
    static constexpr Lsn kIdle = UINT64_MAX;

    void move_to(Lsn lsn) {
      copying_at_.store(lsn, std::memory_order_release);
      moved_.notify_all();
    }

    typename Platform::template Atomic<Lsn> copying_at_{kIdle};  // This client has finished all before.
    latchkey::BasicConditionVariable<Platform> moved_;
  };

  // Call once, before anyone else has the ring.
  void open(Geometry geometry, std::size_t clients, PageInit page_init) {
    geometry_ = geometry;
    client_count_ = clients;
    page_init_ = page_init;
    written_ = geometry.first_page();
    reserver_.start_at(geometry.first_record());
    ready_.advance_exclusive(written_ + Memory::kSize);
    zeroed_.store(written_, std::memory_order_relaxed);
    zero_if_locked(written_);
    request_flush(write_header(written_, 0));
  }

  Client& client(std::size_t index) { return clients_[index]; }

  // Inserts the record that make(redo) returns, given the last redo point before it. May call `make` again.
  template <std::invocable<Lsn> Make>
  Reservation insert_with_redo(Client& client, Make make) {
    std::optional<Record> record;
    const Reservation place = reserve(client, false, [&](Lsn start) {
      record = make(reserver_.redo());
      return end_of(*record, start);
    });
    return place ? fill(client, place, *record, record->body_crc()) : place;
  }

  // Every insert returns the record's place, which is empty if the ring was aborted.
  [[gnu::always_inline]] Reservation insert(Client& client, const Record& record) {
    return insert(client, record, false, [&](Lsn start) { return end_of(record, start); });
  }

  Reservation insert_redo_point(Client& client) {
    const Record record = Record::redo_point();
    return insert(client, record, true, [&](Lsn start) { return end_of(record, start); });
  }

  Reservation switch_segment(Client& client) {
    const Record record = Record::segment_switch();
    return insert(client, record, false, [&](Lsn start) { return geometry_.after_switch(start); });
  }

  // `end` is that of a record which the caller has inserted.
  void request_flush(Lsn end) { wanted_.advance(end); }
  bool commit(Lsn end) {
    request_flush(end);
    return flushed_.wait(end);
  }

  // The flusher's whole life. Returns after finish() or abort(), or as soon as `write` or `sync` returns
  // false.
  template <std::predicate<Lsn, Bytes> Write, std::predicate Sync>
  void flush(Write write, Sync sync) {
    while (wait_for_request()) {
      // All commits that have been asked for by now share this round's sync.
      const std::optional<Lsn> finished = wait_for_inserts(wanted_.value());
      if (!finished || !write_up_to(*finished, write) || !sync()) break;
      flushed_.advance_exclusive(written_);
    }
    abort();
  }

  // Call once all clients are done: the flusher writes what is left.
  void finish() {
    request_flush(reserver_.reserved());
    wanted_.close();
  }

  void abort() {
    ready_.close();
    wanted_.close();
    flushed_.close();
    room_.notify_all();
    for (Client& client : clients()) client.moved_.notify_all();
  }

  latchkey::BasicWatermark<Platform>& flushed() { return flushed_; }

 private:
  std::span<Client> clients() { return std::span(clients_).first(client_count_); }
  bool aborted() const { return ready_.closed(); }

  Lsn end_of(const Record& record, Lsn start) const {
    return geometry_.after(start, wal::align_record(record.size()));
  }

  template <class EndOf>
  [[gnu::always_inline]] Reservation insert(Client& client, const Record& record, bool redo_point,
                                            EndOf end_of) {
    const wal::Crc crc = record.body_crc();  // First, since a reservation holds up the flusher.
    const Reservation place = reserve(client, redo_point, end_of);
    return place ? fill(client, place, record, crc) : place;
  }

  template <class EndOf>
  [[gnu::always_inline]] Reservation reserve(Client& client, bool redo_point, EndOf end_of) {
    for (;;) {
      const Tail tail = reserver_.tail();
      const Lsn start = tail.next();
      if (start >= ready_.value()) [[unlikely]] {
        if (!wait_for_room(tail)) return {};
        continue;
      }
      const Lsn end = end_of(start);
      // Said first, so that a flusher which sees the reservation also sees that it is unfinished.
      client.copying_at_.store(start, std::memory_order_release);
      if (reserver_.try_reserve(tail, end, redo_point)) [[likely]] {
        return {tail.last(), start, end};
      }
      client.move_to(Client::kIdle);
      back_off();
    }
  }

  [[gnu::noinline]] void back_off() { std::this_thread::yield(); }

  // Clients wait for room before they reserve. Had they reserved, the flusher could pass none of them until
  // it had run again, and each turn of a full ring would cost a context switch for every client.
  [[gnu::noinline]] bool wait_for_room(Tail tail) {
    if (tail.redo_point()) {
      reserver_.publish_redo_point(tail);
    } else {
      room_.wait([&] { return reserver_.reserved() < ready_.value() || aborted(); });
    }
    return !aborted();
  }

  // A client that gives up in mid-record stays "copying" for ever, which keeps the flusher from its gap.
  [[gnu::always_inline]] Reservation fill(Client& client, Reservation place, const Record& record,
                                          wal::Crc crc) {
    zero_if_locked(page_of(place.start));
    if (record.rest().empty() && place.end - place.start == wal::align_record(record.size())) [[likely]] {
      const wal::RecordHeader header = record.header(place.previous, crc);
      memory_.write(place.start, bytes_of(header));
      memory_.write(place.start + sizeof header, record.padded_head());
    } else if (!copy_across_pages(client, place, record, crc)) {
      return {};
    }
    client.move_to(Client::kIdle);
    return place;
  }

  [[gnu::noinline]] bool copy_across_pages(Client& client, Reservation place, const Record& record,
                                           wal::Crc crc) {
    const wal::RecordHeader header = record.header(place.previous, crc);
    Lsn lsn = place.start;
    std::uint32_t remaining = record.size();
    for (Bytes bytes :
         {bytes_of(header), record.head(), record.rest(), zeros(wal::align_record(remaining) - remaining)}) {
      while (!bytes.empty()) {
        const std::uint32_t size = std::min(bytes.size(), left_on_page(lsn));
        memory_.write(lsn, bytes.first(size));
        bytes = bytes.subspan(size);
        remaining -= std::min(remaining, size);
        lsn += size;
        if (lsn != page_of(lsn)) continue;
        if (!enter_page(client, lsn)) return false;
        lsn = write_header(lsn, remaining);
      }
    }
    // Only a segment switch has reserved more: the rest of its segment, which is all zeros.
    while (lsn < place.end) {
      memory_.write(lsn, zeros(left_on_page(lsn)));
      lsn += left_on_page(lsn);
      if (!enter_page(client, lsn)) return false;
      if (lsn == page_of(place.end)) lsn = write_header(lsn, 0);
    }
    return true;
  }

  // Lets the flusher have all before `page`, so a record may be larger than the ring, and waits for its
  // frame.
  bool enter_page(Client& client, Lsn page) {
    client.move_to(page);
    if (page % Memory::kBatch == 0) request_flush(page);
    if (!ready_.wait(page + kPageSize)) return false;
    zero_if_locked(page);
    return true;
  }

  Lsn write_header(Lsn page, std::uint32_t remaining) {
    const wal::LongPageHeader header = geometry_.header(page, remaining);
    memory_.write(page, bytes_of(header).first(geometry_.header_size(page)));
    return page + geometry_.header_size(page);
  }

  void zero_if_locked(Lsn page) {
    if (page_init_ != PageInit::kLocked || page < zeroed_.load(std::memory_order_acquire)) return;
    const std::lock_guard guard(page_lock_);
    for (Lsn next = zeroed_.load(std::memory_order_relaxed); next <= page; next += kPageSize) {
      memory_.write(next, zeros(kPageSize));
      zeroed_.store(next + kPageSize, std::memory_order_release);
    }
  }

  static Bytes zeros(std::size_t size) {
    static constexpr std::array<std::byte, kPageSize> kZeros = {};
    return {kZeros.data(), size};
  }

  bool wait_for_request() {
    if (wanted_.value() <= written_) room_.notify_all();  // The flusher has caught up: more hands would help.
    return wanted_.wait(written_ + 1);
  }

  // Waits until every insert has passed `lsn`, and returns how far all have come.
  std::optional<Lsn> wait_for_inserts(Lsn lsn) {
    Lsn finished = reserver_.reserved();
    for (Client& client : clients()) {
      Lsn at = 0;
      client.moved_.wait([&] {
        at = client.copying_at_.load(std::memory_order_acquire);
        return at >= lsn || aborted();
      });
      finished = std::min(finished, at);
    }
    return aborted() ? std::nullopt : std::optional(finished);
  }

  template <class Write>
  bool write_up_to(Lsn finished, Write& write) {
    while (written_ < finished) {
      const Lsn end = std::min(finished, (written_ / Memory::kBatch + 1) * Memory::kBatch);
      if (!write(written_, memory_.read(written_, end))) return false;
      written_ = end;
      ready_.advance_exclusive(page_of(written_) + Memory::kSize);
      room_.notify_one();  // While the flusher is behind, one more client is enough to keep it busy.
    }
    return true;
  }

  // Grouped into cache lines by who writes them.
  Geometry geometry_;
  std::size_t client_count_ = 0;
  PageInit page_init_ = PageInit::kLockFree;
  alignas(64) Reserver<Platform> reserver_;
  alignas(64) latchkey::BasicWatermark<Platform> wanted_;
  alignas(64) latchkey::BasicWatermark<Platform> ready_;
  alignas(64) latchkey::BasicWatermark<Platform> flushed_;
  latchkey::BasicConditionVariable<Platform> room_;
  Lsn written_ = 0;
  alignas(64) latchkey::BasicMutex<Platform> page_lock_;
  typename Platform::template Atomic<Lsn> zeroed_{0};
  std::array<Client, kMaxClients> clients_;
  Memory memory_;
};

}  // namespace demo::insert
