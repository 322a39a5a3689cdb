set(decoder ${PROJECT_SOURCE_DIR}/src/cardprof/results/decode/c)
add_library(cardprof_import SHARED chain.c fields.c rewriter.c ${decoder}/table.c)
target_include_directories(cardprof_import PRIVATE ${decoder})
install(TARGETS cardprof_import DESTINATION cardprof/_native)
