adapter_deps = [test_support_dep, gmock_dep]
foreach name : ['absl_time', 'boost', 'liburcu-qsbr', 'libuv']
  adapter_deps += dependency(name, required: get_option('tests'), disabler: true, include_type: 'system')
endforeach

adapter_sources = files(
  'event_loop_test.cpp',
  'libraries_test.cpp',
  'reactor_in_libuv_test.cpp',
  'waiters_test.cpp',
)
if examples.length() > 0
  adapter_sources += files('examples_test.cpp')
endif
# Last, since use_future leaves threads behind, after which ThreadSanitizer lets no forked child start one.
adapter_sources += files('asio_test.cpp')

# Asio has fences, of which GCC warns under ThreadSanitizer.
asio_args = meson.get_compiler('cpp').get_id() == 'gcc' ? ['-Wno-tsan'] : []

adapters = executable(
  'adapters',
  adapter_sources,
  include_directories: '../../examples',
  cpp_args: asio_args,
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

if meson.get_compiler('cpp').has_header('asio/version.hpp', required: get_option('tests'))
  standalone_asio = executable(
    'standalone_asio',
    'asio_test.cpp',
    cpp_args: asio_args + '-DASIO_STANDALONE',
    dependencies: test_support_dep,
    override_options: ['optimization=0'],
  )
  test('standalone_asio', standalone_asio, protocol: 'gtest', suite: 'adapters', timeout: 300)
endif
