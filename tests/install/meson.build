# These run the compiler as a user would, so a sanitizer of this build would add nothing to them.
if get_option('tests').disabled() or get_option('b_sanitize') != 'none' or meson.is_cross_build()
  subdir_done()
endif

bash = find_program('bash')
here = meson.current_source_dir()
compiler = meson.get_compiler('cpp')
own_compiler = {'CXX': ' '.join(compiler.cmd_array())}

# Each is a script, the function to run, and that function's arguments.
install_checks = {
  'installed': ['packaging.sh', 'installed'],
  'fetch_content': ['packaging.sh', 'fetch_content'],
  'wrap': ['packaging.sh', 'wrap'],
  'copied': ['packaging.sh', 'copied'],
  'from_archive': ['packaging.sh', 'from_archive'],
  'headers_alone': ['headers.sh', 'alone', 'c++20'],
  'headers_in_use': ['headers.sh', 'in_use', 'c++2b', '-O0'],
  'unsupported': ['headers.sh', 'unsupported'],
  'mistakes': ['headers.sh', 'mistakes'],
  'linking': ['linking.sh', 'with', 'bfd gold lld'],
  'docs_code': ['docs.sh', 'code'],
}
if compiler.get_id() == 'clang'
  install_checks += {'thread_safety': ['headers.sh', 'thread_safety']}
endif
foreach name, command : install_checks
  test(name, bash, args: command, workdir: here, env: own_compiler, suite: 'install', timeout: 300)
endforeach

long_install_checks = {
  'headers_alone_c++20': ['headers.sh', 'alone', 'c++20'],
  'headers_alone_c++23': ['headers.sh', 'alone', 'c++2b'],
  'headers_in_use_c++20': ['headers.sh', 'in_use', 'c++20', '-O2'],
  'headers_in_use_c++23': ['headers.sh', 'in_use', 'c++2b', '-O3'],
  'linking_lto': ['linking.sh', 'with', 'bfd gold lld', '-O2', '-flto'],
}
foreach cxx : ['g++', 'clang++-19']
  foreach name, command : long_install_checks
    test(name + '_' + cxx, bash, args: command, workdir: here, env: {'CXX': cxx}, suite: 'long', timeout: 900)
  endforeach
endforeach
