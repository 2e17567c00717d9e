/* No Debian package has bionic's headers, so the C tests are compiled for it with musl's, which
 * follow the kernel's structures as bionic's do. This file comes first, and corrects the rest. */
#define _GNU_SOURCE
#define __BIONIC__ 1
#define __errno_location __errno
#define sigaction musl_sigaction
#include <signal.h>
#undef sigaction
#undef sa_handler
#undef sa_sigaction

struct sigaction {
    int sa_flags;
    union {
        void (*sa_handler)(int);
        void (*sa_sigaction)(int, siginfo_t *, void *);
    };
    sigset_t sa_mask;
};

int sigaction(int signal, const struct sigaction *action, struct sigaction *old);

/* Android 9's loader has no thread-local storage. Only check.h's text buffers use it, and the tests
 * format text in one thread at a time. */
#define __thread

/* The tests ask for the C library by the name that glibc and musl answer to. */
#include <dlfcn.h>
#include <string.h>
#define dlopen(path, flags) dlopen(strcmp(path, "libc.so.6") ? path : "libc.so", flags)

#define bsd_signal signal
