# Relacy replaces the allocator and switches stacks with longjmp, which no sanitizer can follow.
model = get_option('model').require(
  get_option('b_sanitize') == 'none',
  error_message: 'the model checks cannot run under a sanitizer',
)
if not meson.get_compiler('cpp').has_header('relacy/relacy.hpp', required: model)
  subdir_done()
endif

model_engine = static_library(
  'model_engine',
  'engine.cpp',
  'mutation.cpp',
  cpp_args: '-U_FORTIFY_SOURCE',
  pic: false,  # Or GCC would not inline this_thread(), which every step calls.
  dependencies: [latchkey_dep, gtest_dep],
  override_options: one_unit,
)
model_dep = declare_dependency(link_with: model_engine, include_directories: '..', dependencies: [latchkey_dep, gtest_dep])

model_checks = {
  'library': executable(
    'model_library',
    'channel_test.cpp',
    'condition_variable_test.cpp',
    'counting_test.cpp',
    'death_test.cpp',
    'latch_test.cpp',
    'locked_wait_test.cpp',
    'membership_test.cpp',
    'mutex_test.cpp',
    'reactor_test.cpp',
    'relay_test.cpp',
    'scheduler_test.cpp',
    'shared_mutex_test.cpp',
    'slow_holder_test.cpp',
    'spin_lock_test.cpp',
    'table_test.cpp',
    'wait_set_test.cpp',
    'watermark_test.cpp',
    dependencies: model_dep,
    override_options: one_unit + ['optimization=1'],
  ),
}
if demo_dep.found()
  model_checks += {'wal_ring': executable('model_wal_ring', 'wal_ring_test.cpp', dependencies: [model_dep, demo_dep])}
endif

foreach name, checks : model_checks
  test('model_' + name, checks, suite: 'model', protocol: 'gtest', timeout: 600, priority: 1)
  test('deep_model_' + name, checks, suite: 'long', protocol: 'gtest', env: {'LATCHKEY_MODEL': 'deep'}, timeout: 7200, priority: 1)
endforeach
