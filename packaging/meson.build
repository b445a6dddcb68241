foreach layer : ['waitlist', 'primitives', 'cv', 'latch', 'region']
  install_subdir(
    meson.project_source_root() / layer / 'include/latchkey',
    install_dir: get_option('includedir'),
  )
endforeach
install_data('../LICENSE', install_dir: get_option('datadir') / 'doc/latchkey')

# No -std flag: it would undo a consumer's choice of a later standard.
import('pkgconfig').generate(
  name: 'latchkey',
  description: 'Latches, wait sets and condition variables for threads and processes',
  extra_cflags: '-pthread',
  libraries: '-pthread',
  install_dir: get_option('datadir') / 'pkgconfig',
)

# From templates, since Meson's own module for this needs CMake to be installed.
cmake_dir = get_option('datadir') / 'cmake/latchkey'
version = meson.project_version().split('.')
foreach name : ['latchkeyConfig.cmake', 'latchkeyConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'cmake_dir': get_option('prefix') / cmake_dir,
      'include_dir': get_option('prefix') / get_option('includedir'),
      'version': meson.project_version(),
      'oldest_compatible': version[0] == '0' ? '0.' + version[1] : version[0],
    },
    format: 'cmake@',
    install_dir: cmake_dir,
  )
endforeach
install_data('latchkeyUsage.cmake', install_dir: cmake_dir)
