// The installed `cardprof` and `cardprof-agent` commands.
//
// PYTHONPATH, PYTHONHOME and their kind are meant for the profiled program, and can stop our own
// Python before its first line. pip drops -E from a script's "#!" line, so this program hides them
// instead, and executes the script beside it whose name is its own with "-py" added.
// cardprof/common/environment.py gives the caller's environment back to the profiled program.
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILED = 125 };

static void fail(const char *what) {
    fprintf(stderr, "cardprof: %s: %s; install cardprof again\n", what, strerror(errno));
    exit(FAILED);
}

static char *joined(const char *first, const char *second) {
    char *both;
    if (asprintf(&both, "%s%s", first, second) < 0) fail("cannot start");
    return both;
}

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

// Returns a variable that says whether the caller ignores SIGPIPE and SIGXFSZ. Python ignores both
// as it starts, and forgets how they were.
static char *ignored_signals(void) {
    static char variable[64];
    const int numbers[] = {SIGPIPE, SIGXFSZ};
    unsigned mask = 0;
    for (int n = 0; n < 2; n++) {
        struct sigaction action;
        if (!sigaction(numbers[n], NULL, &action) && action.sa_handler == SIG_IGN)
            mask |= 1u << (numbers[n] - 1);
    }
    snprintf(variable, sizeof variable, "CARDPROF_IGNORED_SIGNALS=%x", mask);
    return variable;
}

// After `pip install --prefix` or `--target`, only PYTHONPATH leads to cardprof. Returns the folder
// of PYTHONPATH that holds this very installation, or NULL.
static char *installed_folder(const char *command) {
    const char *listed = getenv("PYTHONPATH");
    if (!listed) return NULL;
    char *prefix = joined(command, ""), *list = joined(listed, "");
    for (int level = 0; level < 2 && strrchr(prefix, '/'); level++) *strrchr(prefix, '/') = 0;
    for (char *entry = strtok(list, ":"); entry; entry = strtok(NULL, ":")) {
        char *folder = realpath(entry, NULL);
        if (folder && starts_with(joined(folder, "/"), joined(prefix, "/")) &&
            !access(joined(folder, "/cardprof/_native"), F_OK))
            return folder;
    }
    return NULL;
}

int main(int argc, char **argv) {
    char *command = realpath("/proc/self/exe", NULL);
    if (!command) fail("/proc/self/exe");

    size_t count = 0;
    while (environ[count]) count++;
    char **variables = calloc(count + 4, sizeof *variables);
    if (!variables) fail("cannot start");
    for (size_t n = 0; n < count; n++) {
        // As with -E, PYTHONUSERBASE stays: it says where `pip install --user` has put cardprof.
        bool hides = starts_with(environ[n], "PYTHON") && !starts_with(environ[n], "PYTHONUSERBASE=");
        variables[n] = hides ? joined("CARDPROF_HIDDEN_", environ[n]) : environ[n];
    }
    variables[count++] = ignored_signals();
    variables[count++] = "CARDPROF_ADDED=CARDPROF_IGNORED_SIGNALS PYTHONPATH";
    char *folder = installed_folder(command);
    if (folder) variables[count++] = joined("PYTHONPATH=", folder);

    char *script = joined(command, "-py");
#ifdef PYTHON_IS_BESIDE  // A bundle may be anywhere, so no "#!" line can name its Python.
    char **words = calloc(argc + 2, sizeof *words);
    if (!words) fail("cannot start");
    memcpy(words + 1, argv, argc * sizeof *words);
    *strrchr(command, '/') = 0;
    words[1] = script;
    words[0] = script = joined(command, "/python");
    argv = words;
#else
    (void)argc;
#endif
    execve(script, argv, variables);
    fail(script);
}
