add_shim(cardprof_opencl ../log/code_log.c builds.c commands.c hidden_symbol.c includes.c
  jit_objects.c layer.c next.c objects.c pending.c queues.c)
include(CheckIPOSupported)
check_ipo_supported(RESULT CAN_INLINE_ACROSS_FILES)
set_target_properties(cardprof_opencl PROPERTIES
  INTERPROCEDURAL_OPTIMIZATION ${CAN_INLINE_ACROSS_FILES})

# Alone in its folder, because that folder goes on a program's library path.
add_library(opencl_front SHARED front.c)
set_target_properties(opencl_front PROPERTIES
  OUTPUT_NAME OpenCL SUFFIX .so.1 INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
target_link_options(opencl_front PRIVATE -Wl,-z,nodelete
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/front.map)
target_link_libraries(opencl_front PRIVATE cardprof_opencl ${CMAKE_DL_LIBS})
install(TARGETS opencl_front DESTINATION cardprof/_native/opencl)
# Some programs open this name instead, and a wheel holds no links.
install(FILES $<TARGET_FILE:opencl_front> DESTINATION cardprof/_native/opencl RENAME libOpenCL.so)
