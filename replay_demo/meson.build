demo_deps = [latchkey_dep]
foreach name : [
  'CLI11',
  'absl_cleanup',
  'absl_hash',
  'absl_status',
  'absl_statusor',
  'absl_str_format',
  'absl_strings',
  'libisal',
  'liburcu-bp',
  'liburcu-cds',
  'nlohmann_json',
]
  demo_deps += dependency(
    name,
    # Abseil is dozens of shared objects, and mapping them is most of what a sender's fork and exit cost.
    static: name.startswith('absl_'),
    required: get_option('demo'),
    disabler: true,
    include_type: 'system',
  )
endforeach
if host_machine.cpu_family() == 'x86_64'
  demo_deps += declare_dependency(compile_args: '-msse4.2')  # For the CRC instruction.
endif

# Not where it is timed: in a large unit GCC stops inlining.
demo_unity = get_option('demo_unity') ? one_unit : []

# All but the command line, so that tests and fuzzers can link it.
demo_lib = static_library(
  'demo',
  files(
    'insert/client.cpp',
    'insert/primary.cpp',
    'insert/record.cpp',
    'os/limits.cpp',
    'os/worker.cpp',
    'standby/follower.cpp',
    'standby/page_table.cpp',
    'standby/reader.cpp',
    'standby/receiver.cpp',
    'standby/replayer.cpp',
    'standby/senders.cpp',
    'standby/subscriber.cpp',
    'standby/supervisor.cpp',
    'wal/bounds.cpp',
    'wal/discovery.cpp',
    'wal/folder.cpp',
    'wal/log.cpp',
    'wal/reader.cpp',
    'wal/record.cpp',
    'wal/segment_writer.cpp',
  ),
  dependencies: demo_deps,
  override_options: demo_unity,
)
demo_dep = declare_dependency(link_with: demo_lib, include_directories: '.', dependencies: demo_deps)

replay_demo = executable(
  'replay_demo',
  files(
    'command.cpp',
    'insert/generate.cpp',
    'insert/run.cpp',
    'main.cpp',
    'standby/replay.cpp',
    'standby/report.cpp',
  ),
  cpp_args: '-DLATCHKEY_VERSION="@0@"'.format(meson.project_version()),
  dependencies: demo_dep,
  override_options: demo_unity,
)
