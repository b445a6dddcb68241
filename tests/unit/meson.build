unit = executable(
  'unit',
  files(
    'barrier_test.cpp',
    'channel_test.cpp',
    'condition_variable_test.cpp',
    'countdown_test.cpp',
    'latch_test.cpp',
    'mutex_test.cpp',
    'notify_test.cpp',
    'proc_list_test.cpp',
    'process_test.cpp',
    'reactor_locked_wait_test.cpp',
    'reactor_taking_test.cpp',
    'reactor_test.cpp',
    'refusal_test.cpp',
    'semaphore_test.cpp',
    'shared_mutex_test.cpp',
    'shims.cpp',
    'spin_lock_test.cpp',
    'spin_policy_test.cpp',
    'stopped_test.cpp',
    'table_test.cpp',
    'time_test.cpp',
    'wait_any_test.cpp',
    'wait_set_test.cpp',
    'waking_test.cpp',
    'watermark_test.cpp',
  ),
  dependencies: test_channel_dep,
  link_args: '-Wl,--wrap=_Znwm',  # See shims.cpp.
  override_options: one_unit + ['optimization=1'],
)
test('unit', unit, protocol: 'gtest', suite: 'unit', timeout: 600)
test('unit_at_length', unit, protocol: 'gtest', suite: 'long', timeout: 3600, env: {'LATCHKEY_LONG': '1'})

properties = executable(
  'properties',
  'properties_test.cpp',
  dependencies: [script_dep, rapidcheck_dep],
  override_options: ['optimization=0'],
)
test('properties', properties, protocol: 'gtest', suite: 'unit', timeout: 600)
