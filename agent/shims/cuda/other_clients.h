// Notices when the program's own CUPTI client, such as torch's profiler, is refused because of us.
#pragma once

void other_clients_watch(void);
