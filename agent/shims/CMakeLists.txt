include_directories(.)
if(NOT FOR_BUNDLE)  # A bundle is compiled for the old glibc itself.
  add_subdirectory(old_glibc)
  link_libraries(old_glibc)
endif()
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)  # Nothing may load the stand-ins.

add_executable(cardprof-launch launch/launch.c)
install(TARGETS cardprof-launch DESTINATION cardprof/_native)

# GCC clears a record with `rep stos`, which takes longer to start than a traced call's other work.
include(CheckCCompilerFlag)
set(clear_by_stores -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
check_c_compiler_flag(${clear_by_stores} CAN_CLEAR_BY_STORES)

# A library that is loaded into the profiled program, and writes a trace log.
function(add_shim name)
  add_library(${name} SHARED ../log/shared_file.c ../log/control.c ../log/trace_log.c
    ../log/trace_names.c ${ARGN})
  # A log says which API wrote it, by the name of its shim's folder.
  get_filename_component(api ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  target_compile_definitions(${name} PRIVATE TRACE_API="${api}")
  target_compile_options(${name} PRIVATE -fno-plt)
  if(CAN_CLEAR_BY_STORES)
    target_compile_options(${name} PRIVATE ${clear_by_stores})
  endif()
  # Runtimes unload a shim at will, but its fork handlers and logs must outlive that.
  target_link_options(${name} PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS ${name} DESTINATION cardprof/_native)
endfunction()

# Lets a shim take the stacks of calls, as stack/stack.h describes.
function(add_stacks name)
  target_sources(${name} PRIVATE
    ../stack/stack.c ../stack/merge.c ../stack/unwind.c ../stack/code.c ../stack/eh_frame.c)
  target_link_libraries(${name} PRIVATE python_frames)
  # The walk starts in the shim's own frames.
  target_compile_options(${name} PRIVATE -fasynchronous-unwind-tables)
endfunction()

add_subdirectory(cuda)
add_subdirectory(itt)
add_subdirectory(java)
add_subdirectory(node)
add_subdirectory(opencl)
add_subdirectory(python)
add_subdirectory(ring)
add_subdirectory(trials)
