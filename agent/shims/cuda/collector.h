// Decides when what CUPTI holds is moved into the log, where it outlasts the process.
//
// That happens ten times a second, after the program has waited for the GPU, and at its end.
#pragma once
#include <stdint.h>

// Starts the collecting thread, which also calls `follow` at each interval.
void collector_start(void (*follow)(void));
// CUPTI is used only between these two. The second takes all that it still holds.
void collector_attach(void);
void collector_detach(void);
// Collects until the commands that are under way have ended, or for two seconds.
void collector_await_commands(void);

// The program has given the GPU a command.
void collector_after_command(void);
// The program has waited for the GPU, so commands have ended.
void collector_after_wait(uint64_t now_ns);
// A kernel has faulted, which ends its context and often the program.
void collector_after_fault(void);

// A signal handler may call the rest. They wait for the collecting thread, for at most a second.

// The program is about to write to a pipe or a socket, whose reader may then kill it.
void collector_before_message(void);
// The program may end now, and may go on. Commands that are still running lose their times.
void collector_before_possible_exit(void);
// The program ends now. After this nothing more is collected.
void collector_before_exit(void);
