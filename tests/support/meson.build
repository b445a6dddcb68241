# Brings its own main(), which runs each test under a watchdog.
test_support_deps = [
  latchkey_dep,
  dependency('gtest', required: get_option('tests'), disabler: true),
]
test_support_dep = declare_dependency(
  include_directories: '..',
  dependencies: test_support_deps,
  link_with: static_library(
    'test_support',
    files('main.cpp', 'seccomp.cpp', 'stepping.cpp', 'threads.cpp'),
    include_directories: '..',
    dependencies: test_support_deps,
  ),
)

test_channel_dep = declare_dependency(
  dependencies: test_support_dep,
  link_with: static_library('test_channel', 'channel.cpp', dependencies: test_support_dep),
)
