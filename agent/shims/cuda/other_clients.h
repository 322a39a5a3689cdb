// Notices when the program's own CUPTI client, such as torch's profiler, is refused because of us.
#pragma once

// `make_way` is called before another client subscribes.
void other_clients_watch(void (*make_way)(void));
