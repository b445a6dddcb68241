project(
  'latchkey',
  'cpp',
  version: files('VERSION'),
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'optimization=2', 'debug=false'],
)

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

# Each layer sees only the headers of the layers before it.
subdir('waitlist')
subdir('cv')
subdir('primitives')
subdir('latch')
subdir('region')

latchkey_dep = region_dep
meson.override_dependency('latchkey', latchkey_dep)

if meson.is_subproject()
  subdir_done()
endif

subdir('packaging')

gtest_dep = dependency('gtest_main', required: get_option('tests'), disabler: true)
gmock_dep = dependency('gmock', required: get_option('tests'), disabler: true)
rapidcheck_dep = meson.get_compiler('cpp').find_library(
  'rapidcheck',
  has_headers: 'rapidcheck.h',
  required: get_option('tests'),
  disabler: true,
)
benchmark_dep = dependency('benchmark', required: get_option('bench'), disabler: true)

# The headers take longer to compile than what is in any one file, so a program's files are compiled as one.
one_unit = ['unity=on', 'unity_size=100']

subdir('replay_demo')
subdir('examples')
subdir('tests/support')
subdir('fuzz')
if get_option('tests').allowed()
  subdir('tests')
endif
subdir('bench')
