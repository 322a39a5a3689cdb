add_shim(cardprof_opencl ../log/code_log.c builds.c command_buffers.c commands.c hidden_symbol.c
  includes.c jit_objects.c kept_builds.c layer.c llvmpipe.c memory.c next.c objects.c pending.c
  pocl_lines.c queues.c saved_arguments.c saving.c)
add_stacks(cardprof_opencl)
include(CheckIPOSupported)
check_ipo_supported(RESULT CAN_INLINE_ACROSS_FILES)
set_target_properties(cardprof_opencl PROPERTIES
  INTERPROCEDURAL_OPTIMIZATION ${CAN_INLINE_ACROSS_FILES})

add_library(cardprof_opencl_stand_in SHARED stand_in.c)
target_link_options(cardprof_opencl_stand_in PRIVATE -Wl,-z,nodelete)
target_link_libraries(cardprof_opencl_stand_in PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS cardprof_opencl_stand_in DESTINATION cardprof/_native)
