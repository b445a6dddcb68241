// Built with -fno-exceptions. Nothing here would throw, so nothing may abort.
#include <latchkey/latchkey.hpp>

#include <sys/wait.h>

namespace {

using Region = latchkey::Region<latchkey::Latch>;
const Region::Options kOneMember{.waiters = 1, .members = 1};

void require(bool holds, const char* what) {
  if (!holds) latchkey::detail::die(what);
}

// Runs `child` in a child while the parent runs `parent`.
void side_by_side(const std::function<void()>& child, const std::function<void()>& parent = [] {}) {
  const pid_t pid = ::fork();
  if (pid == 0) {
    child();
    ::_exit(0);
  }
  parent();
  int status = -1;
  require(::waitpid(pid, &status, 0) == pid && status == 0, "the child failed");
}

void fork_without_a_slot(const std::string& path) {
  const Region region = Region::create(path, kOneMember);
  side_by_side([&] { region->set(); });
  require(region->is_set(), "the child of a full Region did not run");
  Region::remove(path);
  side_by_side([&] { region->reset(); });
  require(!region->is_set(), "the child of a removed Region did not run");
}

void join_under_a_remover(const std::string& path) {
  const auto race = [&path] {
    for (int round = 0; round < 500; ++round) {
      static_cast<void>(Region::open_or_create(path, {.waiters = 1, .members = 4}));
      Region::remove(path);
    }
  };
  side_by_side(race, race);
}

// Neither its last member nor a later creator can remove a folder that holds a stranger's file.
void clean_up_in_vain() {
  std::optional region = Region::anonymous(kOneMember);
  const std::string folder = region->path().string() + ".latchkey";
  require(::mkdir((folder + "/notes").c_str(), 0700) == 0, "mkdir failed");
  region.reset();
  static_cast<void>(Region::anonymous(kOneMember));
  require(std::filesystem::remove_all(folder) != 0, "the stranger's file is gone");
}

}  // namespace

int main() {
  const std::string path = "/dev/shm/latchkey-without-exceptions-" + std::to_string(::getpid());
  fork_without_a_slot(path);
  join_under_a_remover(path);
  clean_up_in_vain();
}
