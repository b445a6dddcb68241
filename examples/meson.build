examples = []
if get_option('examples').allowed()
  foreach name : ['buffer_pool', 'group_commit', 'inspect', 'job_queue', 'read_your_writes', 'server', 'timer', 'wait_for_lsn', 'work_queue', 'worker_pool']
    examples += executable(
      name,
      name + '.cpp',
      dependencies: latchkey_dep,
      override_options: 'optimization=0',  # They are built often, and never timed.
    )
  endforeach
endif
