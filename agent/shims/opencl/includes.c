// Reads included files inside the program, at build time, and so with the program's own rights.
#include "includes.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILES 512
#define MAX_FILE_BYTES (16 << 20)

struct search {
    const char *options;
    struct file {
        char *path, *content;
        dev_t device;
        ino_t inode;
    } files[MAX_FILES];
    size_t count;
    include_found *found;
    void *context;
};

// Returns whether the file is there, which ends the search for this name.
static int visit(struct search *search, const char *folder, int folder_size, const char *name,
                 int name_size) {
    char *path;
    if (name[0] == '/') folder_size = 0;
    if (asprintf(&path, "%.*s%s%.*s", folder_size, folder, folder_size ? "/" : "", name_size,
                 name) < 0)
        return 0;
    struct stat status;
    int exists = !stat(path, &status) && S_ISREG(status.st_mode);
    int is_new = exists && status.st_size <= MAX_FILE_BYTES && search->count < MAX_FILES;
    for (size_t i = 0; is_new && i < search->count; i++)
        is_new =
            search->files[i].device != status.st_dev || search->files[i].inode != status.st_ino;
    int file = is_new ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    char *content = file < 0 ? NULL : calloc(1, status.st_size + 1);
    ssize_t size = content ? read(file, content, status.st_size) : -1;
    if (file >= 0) close(file);
    if (size < 0) return free(path), free(content), exists;

    search->files[search->count++] = (struct file){path, content, status.st_dev, status.st_ino};
    char *absolute = realpath(path, NULL);
    search->found(search->context, absolute ?: path, content, size);
    free(absolute);
    return 1;
}

static const char *next_word(const char *at, const char **start, int *size) {
    at += strspn(at, " \t\n");
    int is_quoted = *at == '"';
    *start = at + is_quoted;
    *size = strcspn(*start, is_quoted ? "\"" : " \t\n");
    return *start + *size + (is_quoted && (*start)[*size]);
}

static void resolve(struct search *search, const char *includer, const char *name, int name_size) {
    const char *slash = strrchr(includer, '/'), *word;
    if (slash && visit(search, includer, slash - includer, name, name_size)) return;
    int size;
    for (const char *at = search->options; *at;) {
        at = next_word(at, &word, &size);
        if (strncmp(word, "-I", 2)) continue;
        at = next_word(word + 2, &word, &size);
        if (visit(search, word, size, name, name_size)) return;
    }
    visit(search, "", 0, name, name_size);
}

static void scan(struct search *search, const char *path, const char *at) {
    for (; *at; at += strcspn(at, "\n")) {
        at += strspn(at, " \t\r\n");
        if (*at != '#') continue;
        at += 1 + strspn(at + 1, " \t");
        if (strncmp(at, "include", 7)) continue;
        at += 7 + strspn(at + 7, " \t");
        if (*at != '"' && *at != '<') continue;
        size_t size = strcspn(at + 1, "\">\n");
        if (size && size < PATH_MAX) resolve(search, path, at + 1, size);
    }
}

void find_includes(const char *source, const char *options, include_found *found, void *context) {
    struct search *search = calloc(1, sizeof *search);
    if (!search) return;
    search->options = options ?: "", search->found = found, search->context = context;
    scan(search, "", source);
    for (size_t i = 0; i < search->count; i++) {
        scan(search, search->files[i].path, search->files[i].content);
        free(search->files[i].path), free(search->files[i].content);
    }
    free(search);
}
