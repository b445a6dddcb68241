project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

executable('hello', 'hello.cpp', dependencies: dependency('latchkey'), install: true)
