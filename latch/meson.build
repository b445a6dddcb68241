latch_dep = declare_dependency(include_directories: 'include', dependencies: primitives_dep)
