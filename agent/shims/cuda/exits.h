// Collects before the program leaves in a way that runs no exit handlers: _exit, exec, abort, or a
// signal to itself. The children of Python's multiprocessing leave through _exit.
//
// It also collects between a wait for the GPU and a message, because a parent such as a Pool kills
// its worker as soon as it has the answer.
#pragma once

void exits_watch(void);
