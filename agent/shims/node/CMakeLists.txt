install(FILES preload.cjs DESTINATION cardprof/_native/node)
