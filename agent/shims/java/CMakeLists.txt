# The loader needs no C library, so that any JVM can load it. See loader.c.
add_library(cardprof_java SHARED loader.c)
target_compile_options(cardprof_java PRIVATE -fno-stack-protector)
target_link_options(cardprof_java PRIVATE -nostdlib)
set_target_properties(cardprof_java PROPERTIES INSTALL_RPATH "$ORIGIN")

add_library(cardprof_jvmti SHARED ../log/shared_file.c ../log/code_log.c events.c)
target_link_options(cardprof_jvmti PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic)
target_link_libraries(cardprof_jvmti PRIVATE Threads::Threads)

install(TARGETS cardprof_java cardprof_jvmti DESTINATION cardprof/_native)
