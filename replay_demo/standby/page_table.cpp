#include "standby/page_table.hpp"

#include <sys/mman.h>
#include <urcu/urcu-bp.h>

#include <new>

#include "absl/hash/hash.h"

namespace demo::standby {
namespace {

constexpr std::size_t kFirstBuckets = 4096;

// The "bulletproof" flavour of RCU, whose threads need not register.
struct ReadSection {
  ReadSection() { urcu_bp_read_lock(); }
  ~ReadSection() { urcu_bp_read_unlock(); }
};

// liburcu aborts if it cannot have the new buckets. Without them the table is slower, but still right.
void grow_if_room(cds_lfht* table, std::size_t buckets) {
  const std::size_t size = buckets * sizeof(cds_lfht_node) + (1 << 20);
  void* room = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return;
  ::munmap(room, size);
  cds_lfht_resize(table, buckets);
}

}  // namespace

PageTable::PageTable()
    : table_(cds_lfht_new_flavor(kFirstBuckets, kFirstBuckets, 0, 0, &urcu_bp_flavor, nullptr)),
      buckets_(kFirstBuckets) {
  if (table_ == nullptr) throw std::bad_alloc();
}

PageTable::~PageTable() {
  if (grower_.joinable()) grower_.join();
  {
    const ReadSection section;
    for (Entry& entry : entries_) cds_lfht_del(table_, &entry);
  }
  cds_lfht_destroy(table_, nullptr);
}

wal::Lsn PageTable::latest(const wal::Block& block) const {
  const Entry* entry = find(first_of_run(block));
  return entry == nullptr ? 0 : entry->lsns[block.number % kRun].load(std::memory_order_relaxed);
}

// Neighbouring runs are often touched in turn, so they get neighbouring buckets.
std::size_t PageTable::hash(const wal::Block& first) {
  constexpr std::uint32_t kNeighbours = 512;
  const auto& [tablespace, database, relation] = first.relation;
  const std::uint32_t run = first.number / kRun;
  return absl::HashOf(tablespace, database, relation, first.fork, run / kNeighbours) + run % kNeighbours;
}

PageTable::Entry* PageTable::find(const wal::Block& first) const {
  const auto matches = [](cds_lfht_node* node, const void* key) -> int {
    return static_cast<Entry*>(node)->first == *static_cast<const wal::Block*>(key) ? 1 : 0;
  };
  const ReadSection section;
  cds_lfht_iter found;
  cds_lfht_lookup(table_, hash(first), matches, &first, &found);
  return static_cast<Entry*>(cds_lfht_iter_get_node(&found));
}

PageTable::Entry& PageTable::find_or_add(const wal::Block& first) {
  if (Entry* entry = find(first)) return *entry;
  // Growing a large table takes too long for the replayer to stand still. The assignment waits for the growth
  // before, which keeps the chains short however fast pages come.
  if (entries_.size() == buckets_) grower_ = std::jthread(grow_if_room, table_, buckets_ *= 2);
  Entry& entry = entries_.emplace_back(first);
  const ReadSection section;
  cds_lfht_add(table_, hash(first), &entry);
  return entry;
}

}  // namespace demo::standby
