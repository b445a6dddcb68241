// Read-your-writes on a replica: each reader waits until the log has been replayed up to its own commit.
#include <latchkey/wait_label.hpp>
#include <latchkey/watermark.hpp>

#include <cinttypes>
#include <cstdio>
#include <thread>
#include <vector>

int main() {
  constexpr std::uint64_t kLastRecord = 1'000'000;
  std::vector<std::uint64_t> rows(kLastRecord + 1);  // Plain data: the Watermark orders its use.
  latchkey::Watermark replayed;

  const auto read_after = [&](std::uint64_t commit) {
    const latchkey::WaitLabel label("replay of my commit");
    if (replayed.wait(commit)) {
      std::printf("row %" PRIu64 " holds %" PRIu64 "\n", commit, rows[commit]);
    } else {
      std::printf("the log ended before %" PRIu64 "\n", commit);
    }
  };
  const std::jthread early(read_after, 1'000);
  const std::jthread late(read_after, 900'000);
  const std::jthread too_late(read_after, 2'000'000);

  for (std::uint64_t lsn = 1; lsn <= kLastRecord; ++lsn) {
    rows[lsn] = 2 * lsn;
    replayed.advance_exclusive(lsn);  // After every record. It wakes a reader only at that reader's commit.
  }
  replayed.close();  // Nobody is left to wait for a position that will never come.
}
