subdir('support')
subdir('unit')
subdir('model')
subdir('demo')
