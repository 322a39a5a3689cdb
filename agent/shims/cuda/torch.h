// Tells the log when PyTorch's backward() hands its work to the autograd threads, which launch the
// kernels of the backward pass. Their stacks and tasks then continue those of that call.
#pragma once

// Starts to watch backward(), if PyTorch is loaded. It may be called again, in case it is by then.
void torch_watch(void);

// Tells the log, once, if the calling thread is one of the autograd threads.
void torch_note_thread(void);
