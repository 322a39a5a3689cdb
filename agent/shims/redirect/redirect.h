// Passes the program's calls of a library's function through one of ours.
#pragma once

struct redirection {
    const char *name;
    void *replacement;
};

// Changes the imports of all that is loaded now. The shim is left out, so that a replacement can
// call the real function. `redirections` ends with an empty one. If `needed` is given, only files
// that are linked with a library whose name starts that way are changed. If `spared` is given, it
// ends with NULL, and files whose path contains one of its texts are left out.
void redirect(const struct redirection *redirections, const char *needed,
              const char *const *spared);

// Makes the dynamic linker give `replacement` to whoever looks up this library function from now on.
void redirect_lookups(const void *function, const void *replacement);
