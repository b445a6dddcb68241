plugin_object = static_library(
  'plugin',
  'plugin.cpp',
  dependencies: latchkey_dep,
  include_directories: '..',
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['optimization=0'],
).extract_objects('plugin.cpp')

plugins = []
foreach name, how : {
  'hidden': {'objects': plugin_object},
  'version_script': {
    'objects': plugin_object,
    'link_args': ['-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map', '-Wl,--gc-sections'],
  },
  # Two units, so that the optimiser has copies of the library to merge.
  'lto': {'sources': ['plugin.cpp', 'second_unit.cpp'], 'cpp_args': '-flto', 'link_args': ['-flto=auto', '-O2']},
}
  plugins += shared_module(name, kwargs: how, name_prefix: '', dependencies: latchkey_dep, include_directories: '..')
endforeach

host = static_library(
  'host',
  'host_test.cpp',
  cpp_args: '-DPLUGIN_FOLDER="@0@"'.format(meson.current_build_dir()),
  dependencies: test_support_dep,
  override_options: ['optimization=0'],
)
foreach name, objects : {'plain_host': [], 'latchkey_host': plugin_object}
  program = executable(name, link_whole: host, objects: objects, dependencies: test_support_dep)
  test(name, program, depends: plugins, protocol: 'gtest', suite: 'unit', timeout: 300)
endforeach
