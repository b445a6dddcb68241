if get_option('examples').disabled()
  subdir_done()
endif

examples = {}
foreach name : ['inspect', 'server', 'timer', 'wait_for_lsn', 'work_queue', 'worker_pool']
  examples += {name: executable(name, name + '.cpp', dependencies: latchkey_dep)}
endforeach
