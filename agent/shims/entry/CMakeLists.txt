add_executable(cardprof-entry entry.c)
foreach(command cardprof cardprof-agent)
  install(PROGRAMS $<TARGET_FILE:cardprof-entry> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${command})
endforeach()
