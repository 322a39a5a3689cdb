// The functions of libdl that the shims use.
#include "names.h"

NAME(dladdr)
NAME(dladdr1)
NAME(dlclose)
NAME(dlerror)
NAME(dlinfo)
NAME(dlopen)
NAME(dlsym)
NAME(dlvsym)
