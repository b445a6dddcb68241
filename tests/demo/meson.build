demo_support = static_library('demo_support', 'support.cpp', dependencies: demo_dep)
demo_test_deps = [declare_dependency(link_with: demo_support), demo_dep, gtest_dep, gmock_dep]
failing_disk = shared_module('failing_disk', 'failing_disk.cpp', override_options: ['b_sanitize=none'])
demo_test_env = {'REPLAY_DEMO': replay_demo.full_path(), 'FAILING_DISK': failing_disk.full_path()}

standby_test = executable(
  'standby_test',
  files(
    'kill_test.cpp',
    'log_test.cpp',
    'postgres_test.cpp',
    'standby_test.cpp',
  ),
  include_directories: '..',
  cpp_args: '-DLATCHKEY_VERSION="@0@"'.format(meson.project_version()),
  dependencies: demo_test_deps,
  override_options: one_unit + ['optimization=1'],
)
foreach name, filter : {
  'standby': '-*Kill*:Postgres*',
  'standby_kills': '*Kill*',
  'standby_postgres': 'Postgres*',
}
  test(
    name,
    standby_test,
    args: '--gtest_filter=' + filter,
    env: demo_test_env,
    depends: [replay_demo, failing_disk],
    protocol: 'gtest',
    suite: 'demo',
    timeout: 300,
  )
endforeach

foreach version : ['16', '17', '18']
  test(
    'standby_postgres_' + version,
    find_program('other_versions.sh'),
    args: [version, standby_test, '--gtest_filter=Postgres*'],
    env: demo_test_env,
    depends: [replay_demo, failing_disk],
    suite: 'long',
    timeout: 900,
  )
endforeach

test(
  'insert',
  executable(
    'insert_test',
    files(
      'arithmetic_test.cpp',
      'insert_test.cpp',
    ),
    dependencies: [demo_test_deps, rapidcheck_dep],
    override_options: one_unit + ['optimization=1'],
  ),
  env: demo_test_env + {'RC_PARAMS': 'seed=1 max_success=2000'},
  depends: [replay_demo, failing_disk],
  protocol: 'gtest',
  suite: 'demo',
  timeout: 300,
)
