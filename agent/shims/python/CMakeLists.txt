add_library(python_frames STATIC codes.c frames.c lines.c objects.c this_process.c)
set_target_properties(python_frames PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(python_frames PUBLIC ${CMAKE_DL_LIBS})
