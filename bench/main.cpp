#include "measure.hpp"

int main(int argc, char** argv) {
  bench::pin(bench::Core::either);  // So that the figures mean the same on a larger machine.
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
