# What a program that links to latchkey::latchkey needs beside the headers.
target_compile_features(latchkey::latchkey INTERFACE cxx_std_20)
target_link_libraries(latchkey::latchkey INTERFACE -pthread)
