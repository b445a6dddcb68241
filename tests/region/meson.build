echo_peer = executable(
  'echo_peer',
  'echo_peer.cpp',
  include_directories: '..',
  dependencies: latchkey_dep,
  build_by_default: false,
  override_options: ['optimization=0'],
)

region_test = executable(
  'region_test',
  files(
    'channel_test.cpp',
    'counting_test.cpp',
    'crashes_test.cpp',
    'files_test.cpp',
    'fixture.cpp',
    'hosts_test.cpp',
    'locks_test.cpp',
    'members_test.cpp',
    'mutex_test.cpp',
    'reactor_test.cpp',
    'second_look_test.cpp',
  ),
  cpp_args: [
    '-DECHO_PEER="@0@"'.format(echo_peer.full_path()),
    '-DFORMAT_1_FILE="@0@"'.format(meson.current_source_dir() / 'format_1.region'),
  ],
  link_depends: echo_peer,
  override_options: one_unit + ['optimization=1'],
  dependencies: [test_support_dep, gmock_dep],
)

test(
  'region_without_exceptions',
  executable('without_exceptions', 'without_exceptions.cpp', cpp_args: '-fno-exceptions', dependencies: latchkey_dep),
)
test('region', region_test, protocol: 'gtest', timeout: 300)

# The storms mostly sleep, and each may take a quarter of an hour, so each is a test of its own.
foreach name, filter : {
  'storm': 'Storm.*',
  'channel_storm': 'ChannelStorm.*',
  'counting_storm': 'CountingStorm.*',
  'lock_storm': 'LockStorm.*',
  'each_instruction': 'EachInstruction*:*AnyInstruction*:*TenSeconds',
}
  test(
    'region_' + name,
    region_test,
    args: '--gtest_filter=' + filter,
    env: ['LATCHKEY_LONG=1'],
    protocol: 'gtest',
    suite: 'long',
    timeout: 3600,
  )
endforeach
