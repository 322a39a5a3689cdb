// The functions of libpthread that the shims use.
#include "names.h"

NAME(pthread_attr_getstack)
NAME(pthread_attr_setstacksize)
NAME(pthread_create)
NAME(pthread_detach)
NAME(pthread_getattr_np)
NAME(pthread_getspecific)
NAME(pthread_join)
NAME(pthread_key_create)
NAME(pthread_key_delete)
NAME(pthread_mutex_trylock)
NAME(pthread_mutexattr_init)
NAME(pthread_mutexattr_setprotocol)
NAME(pthread_once)
NAME(pthread_setname_np)
NAME(pthread_setspecific)
NAME(pthread_sigmask)
