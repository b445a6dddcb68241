// Sleeps until wakes.cpp, linked in or opened as a plugin, has found it in the table of waiters.
#include <latchkey/latch.hpp>
#include <latchkey/wait_label.hpp>

#include <dlfcn.h>
#include <err.h>

#include <thread>

extern "C" [[gnu::weak]] void wake_when_listed(latchkey::Latch& latch);

int main(int argc, char** argv) {
  auto* wake = &wake_when_listed;
  if (argc > 1) {
    void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (plugin == nullptr) errx(1, "%s", dlerror());
    wake = reinterpret_cast<decltype(wake)>(dlsym(plugin, "wake_when_listed"));
  }
  latchkey::Latch latch;
  const latchkey::WaitLabel label("the other module");
  const std::jthread waker([&] { wake(latch); });
  latch.wait();
}
