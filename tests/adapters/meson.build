adapter_deps = [test_support_dep, gmock_dep]
foreach name : ['absl_time', 'boost', 'liburcu-qsbr', 'libuv']
  adapter_deps += dependency(name, required: get_option('tests'), disabler: true, include_type: 'system')
endforeach

adapter_sources = files(
  'event_loop_test.cpp',
  'libraries_test.cpp',
  'waiters_test.cpp',
)
if examples.length() > 0
  adapter_sources += files('examples_test.cpp')
endif

adapters = executable(
  'adapters',
  adapter_sources,
  include_directories: '../../examples',
  # Asio has fences, of which GCC warns under ThreadSanitizer.
  cpp_args: meson.get_compiler('cpp').get_id() == 'gcc' ? '-Wno-tsan' : [],
  dependencies: adapter_deps,
  override_options: one_unit + ['optimization=0'],
)
test(
  'adapters',
  adapters,
  env: {'EXAMPLES': meson.project_build_root() / 'examples'},
  depends: examples,
  protocol: 'gtest',
  suite: 'adapters',
  timeout: 300,
)
