# A sanitizer or an emulator hides the processor's reordering.
if get_option('tests').disabled() or get_option('b_sanitize') != 'none' or meson.is_cross_build()
  subdir_done()
endif

foreach name, flags : {'litmus': ['-O2'], 'litmus_lto': ['-O3', '-flto=auto']}
  litmus = executable(name, 'litmus_test.cpp', dependencies: test_support_dep, cpp_args: flags, link_args: flags)
  # First, since a core would later idle until the test on the other had ended.
  both_cores = {'protocol': 'gtest', 'is_parallel': false, 'priority': 2, 'timeout': 600}
  test(name, litmus, kwargs: both_cores, suite: 'litmus')
  test(name + '_at_length', litmus, kwargs: both_cores, suite: 'long', env: {'LATCHKEY_LONG': '1'})
endforeach

foreach architecture : ['x86_64', 'aarch64']
  foreach family : ['gcc', 'clang']
    test(
      'object_code_@0@_@1@'.format(architecture, family),
      find_program('object_code.sh'),
      args: [architecture, family],
      suite: 'litmus',
      timeout: 120,
    )
  endforeach
endforeach
