# Plain shared libraries and one program, with no Python ABI: one wheel serves every Python 3.
cmake_minimum_required(VERSION 3.18)
project(cardprof C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)

add_executable(cardprof-launch agent/shims/launch.c)
add_library(cardprof_ring SHARED agent/shims/ring.c)

# GCC clears a record with `rep stos`, which takes longer to start than a traced call's other work.
include(CheckCCompilerFlag)
set(clear_by_stores -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
check_c_compiler_flag(${clear_by_stores} CAN_CLEAR_BY_STORES)

function(add_shim name)
  set(sources shared_file.c trace_log.c trace_names.c ${ARGN})
  list(TRANSFORM sources PREPEND agent/shims/)
  add_library(${name} SHARED ${sources})
  target_compile_options(${name} PRIVATE -fno-plt)
  if(CAN_CLEAR_BY_STORES)
    target_compile_options(${name} PRIVATE ${clear_by_stores})
  endif()
  # Runtimes unload a shim at will, but its fork handlers and logs must outlive that.
  target_link_options(${name} PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS ${name} DESTINATION cardprof/_native)
endfunction()

add_shim(cardprof_collector code_log.c ijit.c itt.c itt_counters.c itt_handles.c itt_spans.c)
add_shim(cardprof_opencl opencl_builds.c opencl_commands.c opencl_includes.c opencl_layer.c
  opencl_objects.c opencl_pending.c opencl_queues.c)
include(CheckIPOSupported)
check_ipo_supported(RESULT CAN_INLINE_ACROSS_FILES)
set_target_properties(cardprof_opencl PROPERTIES
  INTERPROCEDURAL_OPTIMIZATION ${CAN_INLINE_ACROSS_FILES})
add_shim(cardprof_cuda cuda_calls.c cuda_commands.c cuda_injection.c cuda_rivals.c
  cuda_samples.c nvtx.c)

# Alone in its folder, because that folder goes on a program's library path.
add_library(opencl_front SHARED agent/shims/opencl_front.c)
set_target_properties(opencl_front PROPERTIES
  OUTPUT_NAME OpenCL SUFFIX .so.1 INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
target_link_options(opencl_front PRIVATE -Wl,-z,nodelete
  -Wl,--version-script=${CMAKE_SOURCE_DIR}/agent/shims/opencl_front.map)
target_link_libraries(opencl_front PRIVATE cardprof_opencl ${CMAKE_DL_LIBS})
install(TARGETS opencl_front DESTINATION cardprof/_native/opencl)
# Some programs open this name instead, and a wheel holds no links.
install(FILES $<TARGET_FILE:opencl_front> DESTINATION cardprof/_native/opencl RENAME libOpenCL.so)

add_library(cardprof_decoder SHARED
  results/c/decoder.c results/c/sample.c results/c/unwind.c results/c/call_tree.c results/c/tree.c)

install(TARGETS cardprof-launch cardprof_ring cardprof_decoder
  DESTINATION cardprof/_native)
