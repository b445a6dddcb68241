cv_dep = declare_dependency(include_directories: 'include', dependencies: waitlist_dep)
