// The yardstick for inserting large messages: one thread that checksums and writes the same bytes, with no
// records, pages or ring. Prints the seconds taken.
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "wal/format.hpp"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: plain_write FILE MESSAGES BYTES\n", stderr);
    return 2;
  }
  const int file = ::open(argv[1], O_WRONLY | O_CREAT | O_EXCL, 0600);
  std::vector message(std::max<std::size_t>(std::stoul(argv[3]), sizeof(std::uint32_t)), std::byte{'a'});

  const auto start = std::chrono::steady_clock::now();
  for (auto left = std::stoul(argv[2]); left > 0; --left) {
    const std::uint32_t crc = demo::wal::Crc().add(message).value();
    std::memcpy(message.data(), &crc, sizeof crc);
    if (file < 0 || ::write(file, message.data(), message.size()) != std::ssize(message)) {
      std::perror(argv[1]);
      return 1;
    }
  }
  std::printf("%.6f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
