executable('plain_write', 'plain_write.cpp', dependencies: demo_dep)

if get_option('bench').disabled()
  subdir_done()
endif

peer_deps = [
  dependency('absl_synchronization', required: get_option('bench'), disabler: true),
  dependency('boost', required: get_option('bench'), disabler: true),
  dependency('ck', required: get_option('bench'), disabler: true, include_type: 'system'),
  dependency('tbb', required: get_option('bench'), disabler: true, include_type: 'system'),
  dependency('libuv', required: get_option('bench'), disabler: true),
  meson.get_compiler('cpp').find_library('nsync_cpp', required: get_option('bench'), disabler: true),
]

if not meson.get_compiler('cpp').has_header('concurrentqueue/blockingconcurrentqueue.h', required: get_option('bench'))
  subdir_done()
endif

# Where a loop of one store happens to lie would otherwise outweigh what is in it.
bench_args = ['-DNDEBUG', '-falign-loops=64']

# folly's prefix may hold other versions of the other peers' headers, so only this file sees it.
folly_dep = dependency('libfolly', required: false, include_type: 'system')
folly_peers = []
if folly_dep.found()
  folly_peers = declare_dependency(
    link_whole: static_library(
      'folly_peers',
      'counting_folly.cpp',
      'coroutines_folly.cpp',
      'folly.cpp',
      'passing_folly.cpp',
      cpp_args: [bench_args, '-DGLOG_USE_GLOG_EXPORT'],
      dependencies: [benchmark_dep, folly_dep.partial_dependency(compile_args: true)],
    ),
    # conda-forge's folly needs the newer libstdc++ that lies beside it, which it gets when it runs.
    link_args: ['-Wl,--allow-shlib-undefined', '-Wl,-rpath,' + folly_dep.get_variable('libdir')],
    dependencies: [
      folly_dep.partial_dependency(link_args: true, links: true),
      meson.get_compiler('cpp').find_library('fmt', dirs: folly_dep.get_variable('libdir')),
      meson.get_compiler('cpp').find_library('glog', dirs: folly_dep.get_variable('libdir')),
    ],
  )
endif

# iceoryx has no pkg-config file, and Debian keeps its headers in a folder that is named for its version.
iceoryx_args = ['-isystem', '/usr/include/iceoryx/v2.0.3']
iceoryx_peers = []
if not get_option('demo_unity') and meson.get_compiler('cpp').check_header('iceoryx_hoofs/platform/acl.hpp', args: iceoryx_args)
  iceoryx_libraries = []
  foreach name : ['posh', 'posh_roudi', 'hoofs', 'platform']
    iceoryx_libraries += meson.get_compiler('cpp').find_library('iceoryx_' + name)
  endforeach
  iceoryx_peers = declare_dependency(
    link_whole: static_library(
      'iceoryx_peers',
      'passing_iceoryx.cpp',
      cpp_args: [bench_args, iceoryx_args],
      dependencies: benchmark_dep,
      build_by_default: false,
    ),
    dependencies: iceoryx_libraries,
  )
endif

executable(
  'primitives',
  files(
    'counting.cpp',
    'coroutines.cpp',
    'coroutines_asio.cpp',
    'main.cpp',
    'mutexes.cpp',
    'operations.cpp',
    'ours.cpp',
    'passing.cpp',
    'passing_peers.cpp',
    'peers.cpp',
    'processes.cpp',
    'wait_sets.cpp',
  ),
  override_options: get_option('demo_unity') ? one_unit + ['optimization=0'] : [],
  cpp_args: bench_args,
  dependencies: [latchkey_dep, benchmark_dep, peer_deps, folly_peers, iceoryx_peers],
)
