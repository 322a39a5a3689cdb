#pragma once
// Defines a function for the linker to find. Nothing ever runs it.
#define NAME(name) __attribute__((visibility("default"))) void name(void) {}
