/* What the tests use that musl, bionic or glibc 2.17 lacks, for check.h. */
#pragma once

#ifdef __GLIBC__
#define GLIBC_SINCE(minor) (__GLIBC_MINOR__ >= (minor))
#else
#define GLIBC_SINCE(minor) 0
#endif

#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#ifndef MSG_COPY
#define MSG_COPY 040000
#endif
#ifndef MSG_STAT_ANY
#define MSG_STAT_ANY 13
#define SEM_STAT_ANY 20
#define SHM_STAT_ANY 15
#endif
#include <linux/seccomp.h>
#ifndef SECCOMP_RET_KILL_PROCESS
#define SECCOMP_RET_KILL_PROCESS 0x80000000U
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_memfd_create
#define SYS_memfd_create 319 /* Only x86-64's headers are that old. */
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef WCOREFLAG
#define WCOREFLAG 0x80
#endif

#if __has_include(<linux/openat2.h>)
#include <linux/openat2.h>
#elif !defined RESOLVE_IN_ROOT
struct open_how { uint64_t flags, mode, resolve; };
#define RESOLVE_IN_ROOT 0x10
#endif

/* The kernel's `struct clone_args`. */
struct clone_request { uint64_t flags, pointers[3], exit_signal, stack[2], tls, set_tid, set_tid_size; };

#ifdef __BIONIC__ /* Android's filter traps the system call. */
static inline int memfd_create_in_tmpdir(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/XXXXXX", getenv("TMPDIR"));
    int file = mkstemp(path);
    unlink(path);
    return file;
}
#define memfd_create(name, flags) memfd_create_in_tmpdir()
#elif !GLIBC_SINCE(27)
#define memfd_create(name, flags) ((int)syscall(SYS_memfd_create, name, flags))
#endif
#if !GLIBC_SINCE(30)
#define gettid() ((pid_t)syscall(SYS_gettid))
#endif
#if !GLIBC_SINCE(32)
#define strerrorname_np strerror
#endif
#if !GLIBC_SINCE(34)
#define closefrom(lowest) for (int file_ = (lowest); file_ < 1024; file_++) close(file_)
#endif
