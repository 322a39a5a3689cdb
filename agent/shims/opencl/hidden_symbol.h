#pragma once
#include <stddef.h>

// Returns the address of a variable that a loaded library need not export, from the symbol table in
// its file. The library is the first whose file name starts with `library`, and the variable must
// have this size. Sets `is_loaded`, and returns NULL if either is not found.
void *find_hidden_variable(const char *library, const char *name, size_t size, int *is_loaded);
