# Plain shared libraries and programs, with no Python ABI: one wheel serves every Python 3.
cmake_minimum_required(VERSION 3.18)
project(cardprof C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
add_link_options(-Wl,--build-id)
find_package(Threads REQUIRED)

add_subdirectory(agent/shims)
add_subdirectory(agent/shims/entry)
if(FOR_BUNDLE)  # See daemon/cardprof/daemon/bundles/compiling.py.
  return()
endif()
add_subdirectory(src/cardprof/results/decode/c)
add_subdirectory(src/cardprof/formats/perf_data/c)

# An installed cardprof builds bundles from this copy.
set(source cardprof/_native/source)
install(FILES CMakeLists.txt DESTINATION ${source})
install(DIRECTORY agent/shims DESTINATION ${source}/agent PATTERN __pycache__ EXCLUDE)
install(DIRECTORY deploy/agent deploy/bundle DESTINATION ${source}/deploy PATTERN pin.py EXCLUDE)
install(FILES deploy/card_setup.py DESTINATION ${source}/deploy)
