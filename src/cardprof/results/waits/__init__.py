"""Where elapsed time went: the derived events `wall-time` and `device-idle`.

- A *life* is one thread in one program, from its fork or exec until its exit or the next exec.
- The *axis* is all lives laid end to end, so that one sorted array can serve all threads.
- A *segment* is a stretch of a life in one state, such as running or blocked. The context switches
  give them. A *wait* is a blocked segment.
- A *read* is a stack that the agent read from outside, while its thread was blocked.
- A *gap* is a stretch between two commands of a device, in which it ran none.
- To *charge* time is to give it a stack. A *mark* is a frame that stands for no code: it says why
  the stack is missing, or what the thread waited for.
- The *waker* of a wait is the thread that ended it.
"""
