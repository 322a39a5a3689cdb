# Lets a library that is built with a new glibc load with glibc 2.17.
#
# glibc 2.34 moved the functions of libpthread and libdl into libc, under a version that older ones
# lack. Linking with these stand-ins names the old libraries and no version, which suits every glibc.
# The stand-ins are never installed.
add_library(old_pthread SHARED pthread.c)
set_target_properties(old_pthread PROPERTIES OUTPUT_NAME pthread SOVERSION 0)
add_library(old_dl SHARED dl.c)
set_target_properties(old_dl PROPERTIES OUTPUT_NAME dl SOVERSION 2)

add_library(old_glibc STATIC stat.c)
set_target_properties(old_glibc PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(old_glibc INTERFACE old_pthread old_dl)
target_link_options(old_glibc INTERFACE -Wl,--as-needed)
