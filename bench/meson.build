executable('plain_write', 'plain_write.cpp', dependencies: demo_dep)
