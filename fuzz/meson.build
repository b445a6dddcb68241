script_dep = declare_dependency(
  include_directories: '.',
  dependencies: test_support_dep,
  link_with: static_library(
    'scripts',
    files(
      'channel.cpp',
      'condition_variable.cpp',
      'proc_list.cpp',
      'shared_mutex.cpp',
      'wait_set.cpp',
      'watermark.cpp',
    ),
    dependencies: test_support_dep,
    override_options: one_unit + ['optimization=1'],
  ),
)

if not get_option('fuzz')
  subdir_done()
endif

fuzzers = {
  'wal_reader': {'sources': files('wal_reader_fuzzer.cpp'), 'dependencies': demo_dep},
  'region_file': {'sources': files('region_file_fuzzer.cpp'), 'dependencies': latchkey_dep},
}
foreach name : ['channel', 'condition_variable', 'proc_list', 'shared_mutex', 'wait_set', 'watermark']
  fuzzers += {
    name: {'sources': files('script_fuzzer.cpp'), 'dependencies': script_dep, 'cpp_args': '-DLATCHKEY_PLAY=play_' + name},
  }
endforeach

foreach name, parts : fuzzers
  executable(name + '_fuzzer', kwargs: parts, link_args: '-fsanitize=fuzzer')
endforeach
