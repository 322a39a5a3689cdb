#include "table.h"

__thread jmp_buf out_of_memory;
