primitives_dep = declare_dependency(include_directories: 'include', dependencies: cv_dep)
