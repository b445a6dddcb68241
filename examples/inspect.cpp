// Prints a Region's members, and who of them waits for what. It only reads the file, so it is safe to run on
// a server that is stuck.
#include <latchkey/inspect.hpp>

#include <cinttypes>
#include <clocale>
#include <cstdio>
#include <cwchar>
#include <cwctype>
#include <string>
#include <string_view>

// A label is any bytes that a member chose. What the locale cannot print must not reach the terminal.
std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    wchar_t character = 0;
    std::mbstate_t state{};
    const std::size_t size = std::mbrtowc(&character, text.data(), text.size(), &state);
    if (size <= text.size() && character != L'\\' &&
        std::iswprint(static_cast<std::wint_t>(character)) != 0) {
      result += text.substr(0, size);
      text.remove_prefix(size);
    } else {
      constexpr std::string_view kDigits = "0123456789abcdef";
      const auto byte = static_cast<unsigned char>(text.front());
      result += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
      text.remove_prefix(1);
    }
  }
  return result;
}

const char* state(bool alive) { return alive ? "alive" : "dead"; }

std::string target(const latchkey::WaiterInfo& waiter) {
  if (waiter.kind != latchkey::WaitKind::lock) return std::to_string(waiter.target);
  return waiter.holder != 0 ? std::to_string(waiter.holder) + " " + state(waiter.holder_alive) : "nobody";
}

int main(int argc, char** argv) try {
  std::setlocale(LC_CTYPE, "");
  if (argc != 2) {
    std::fputs("usage: inspect REGION_PATH\n", stderr);
    return 2;
  }
  const std::vector<latchkey::WaiterInfo> waiters = latchkey::inspect(argv[1]);
  std::printf("%8s %s\n", "MEMBER", "STATE");
  for (const latchkey::MemberInfo& member : latchkey::inspect_members(argv[1])) {
    std::printf("%8d %s\n", member.process, state(member.alive));
  }
  std::printf("\n%8s %8s %-5s %-18s %8s %20s %10s  %s\n", "PROCESS", "THREAD", "STATE", "WAITS FOR", "OFFSET",
              "TARGET OR HOLDER", "SECONDS", "LABEL");
  for (const latchkey::WaiterInfo& waiter : waiters) {
    std::printf("%8d %8d %-5s %-18s %8" PRIuPTR " %20s %10.3f  %s\n", waiter.process, waiter.thread,
                state(waiter.alive), std::string(to_string(waiter.kind)).c_str(), waiter.object,
                target(waiter).c_str(), std::chrono::duration<double>(waiter.asleep).count(),
                escaped(waiter.label).c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", escaped(error.what()).c_str());
  return 1;
}
