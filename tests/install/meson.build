# These run the compiler as a user would, so a sanitizer of this build would add nothing to them.
if get_option('b_sanitize') != 'none' or meson.is_cross_build()
  subdir_done()
endif

# Each is a script and its arguments, of which the first names the function to run.
quick_checks = {
  'installed': ['packaging.sh', ['installed']],
  'headers_in_use': ['headers.sh', ['in_use', 'c++2b', '-O0']],
  'unsupported': ['headers.sh', ['unsupported']],
  'mistakes': ['headers.sh', ['mistakes']],
  'process_local_members': ['headers.sh', ['process_local_members']],
  'linking': ['linking.sh', ['with', 'bfd gold lld']],
  'script_packages': ['scripts.sh', ['packages']],
  'docs_links': ['docs.sh', ['links']],
  'docs_code': ['docs.sh', ['code']],
}
gcc_checks = {
  'fetch_content': ['packaging.sh', ['fetch_content']],
  'wrap': ['packaging.sh', ['wrap']],
  'copied': ['packaging.sh', ['copied']],
  'from_archive': ['packaging.sh', ['from_archive']],
  'fingerprints': [
    'headers.sh',
    ['fingerprints', 'clang++-19', 'clang++-19 -stdlib=libc++ -fexperimental-library'],
  ],
}
clang_checks = {
  'headers_with_libcxx': ['headers.sh', ['with_libcxx']],
  'thread_safety': ['headers.sh', ['thread_safety']],
}
checks_of_both = {
  'headers_beside_others': ['headers.sh', ['beside_others']],
  'headers_alone_c++20': ['headers.sh', ['alone', 'c++20']],
  'headers_alone_c++23': ['headers.sh', ['alone', 'c++2b']],
  'headers_in_use_c++20': ['headers.sh', ['in_use', 'c++20', '-O2']],
  'headers_in_use_c++23': ['headers.sh', ['in_use', 'c++2b', '-O3']],
  'headers_without_exceptions': ['headers.sh', ['in_use', 'c++20', '-fno-exceptions', '-fno-rtti']],
  'linking_lto': ['linking.sh', ['with', 'bfd gold lld', '-O2', '-flto']],
}

foreach batch : [
  {'checks': quick_checks, 'cxx': ' '.join(meson.get_compiler('cpp').cmd_array()), 'suite': 'install'},
  {'checks': checks_of_both + gcc_checks, 'cxx': 'g++', 'suite': 'long'},
  {'checks': checks_of_both + clang_checks, 'cxx': 'clang++-19', 'suite': 'long'},
]
  foreach name, command : batch['checks']
    test(
      batch['suite'] == 'long' ? name + '_' + batch['cxx'] : name,
      find_program(command[0]),
      args: command[1],
      env: {'CXX': batch['cxx']},
      suite: batch['suite'],
      priority: name == 'docs_code' ? 1 : 0,  # The longest start first.
      timeout: 900,
    )
  endforeach
endforeach
