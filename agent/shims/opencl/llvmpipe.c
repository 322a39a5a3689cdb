// Logs when each kernel runs under Mesa's rusticl on the CPU, so that its samples get its name.
//
// The driver, llvmpipe, gives all kernels one symbol, and lists their code for debuggers only for a
// moment. Older versions also make up their events' times. But the queue's thread runs a kernel to
// its end before it marks the event as submitted, and calls that status's callbacks there and then.
#include <stdlib.h>
#include <string.h>

#include "log/code_log.h"
#include "shim.h"

struct launch {
    struct log_kernel_run run;
    char name[];
};

int is_llvmpipe(word device, const char *device_name) {
    return device_name && !strncmp(device_name, "llvmpipe", strlen("llvmpipe")) &&
           is_of_platform(device, "rusticl");
}

static void log_run(word event, int32_t status, struct launch *launch) {
    (void)event;
    struct log_part part = {launch, sizeof *launch + strlen(launch->name)};
    if (status >= 0) log_write(LOG_KERNEL_RUN, &part, 1);
    free(launch);
}

void log_when_run(word event, word kernel, const struct trace_command *command) {
    size_t size;
    char *name = ask_whole(AT_clGetKernelInfo, kernel, 0, OCL_KERNEL_FUNCTION_NAME, &size);
    struct launch *launch = name ? malloc(sizeof *launch + strlen(name) + 1) : NULL;
    if (launch) {
        launch->run = (struct log_kernel_run){command->enqueued_ns, command->queue};
        strcpy(launch->name, name);
        if (ASK(clSetEventCallback, event, OCL_SUBMITTED, log_run, launch)) free(launch);
    }
    free(name);
}
