region_dep = declare_dependency(include_directories: 'include', dependencies: latch_dep)
