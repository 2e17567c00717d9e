/* Another preload, which names each file that is opened. With INDIRECT, its symbol is an ifunc. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <stdio.h>

typedef int open_function(const char *path, int flags, int mode);

static int announce(const char *path, int flags, int mode) {
    fprintf(stderr, "%s\n", path);
    return ((open_function *)dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}

#ifdef INDIRECT
static open_function *choose(void) { return announce; }
open_function open __attribute__((ifunc("choose")));
#else
open_function open __attribute__((alias("announce")));
#endif
