add_shim(cardprof_collector ../log/capture.c ../log/code_log.c counters.c handles.c ijit.c itt.c spans.c)
