// Collects before the program leaves in a way that runs no exit handlers: _exit, exec, abort, or a
// signal to itself. The children of Python's multiprocessing leave through _exit.
#pragma once

void exits_watch(void);
