subdir('unit')
subdir('model')
subdir('demo')
