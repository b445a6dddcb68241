stress = executable(
  'stress',
  files(
    'channel_test.cpp',
    'counting_test.cpp',
    'stress_test.cpp',
    'turmoil.cpp',
  ),
  dependencies: test_channel_dep,
  override_options: one_unit,
)
stress_args = {'args': '--gtest_filter=-*Soak*', 'protocol': 'gtest'}
test('stress', stress, kwargs: stress_args, suite: 'stress', timeout: 300)
test('stress_at_length', stress, kwargs: stress_args, suite: 'long', timeout: 1800, env: {'LATCHKEY_LONG': '1'})
