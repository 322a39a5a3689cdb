# Plain shared libraries and programs, with no Python ABI: one wheel serves every Python 3.
cmake_minimum_required(VERSION 3.18)
project(cardprof C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)

add_subdirectory(agent/shims)
add_subdirectory(agent/shims/entry)
add_subdirectory(src/cardprof/results/decode/c)
add_subdirectory(src/cardprof/formats/perf_data/c)
