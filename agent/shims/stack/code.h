// Finds the rule for an address of code, wherever that code is from.
#pragma once
#include "rule.h"

// Returns a number that changes whenever rules that were found may have become wrong, or 0 if that
// cannot be known just now.
uint64_t code_version(void);

// Finds the rule for the instruction that holds `address`. Returns 0 if it cannot just now.
int code_rule(uintptr_t address, struct rule *rule);

// Returns whether a word in the frame of the run-time code at `from` may be a return address.
int code_may_return_to(uintptr_t word, uintptr_t from);

// Makes the file that holds this address OWNER_GO_BETWEEN.
void code_add_go_between(const void *address);

// Returns whether the page that holds this address can be read. It costs a system call.
int is_readable(uintptr_t address);
