/* What the victims share. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_futex_waitv
#define SYS_futex_waitv 449
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define REQUIRE(condition)                                                                   \
    do {                                                                                     \
        if (!(condition)) {                                                                  \
            fprintf(stderr, "%s:%d: %s is false (%m)\n", __FILE__, __LINE__, #condition);    \
            _exit(1);                                                                        \
        }                                                                                    \
    } while (0)

enum { LONGEST_TEXT = 1 << 20 };

struct message {
    long type;
    unsigned char text[LONGEST_TEXT];
};

static inline uint64_t scramble(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

/* Bytes that differ from seed to seed and from place to place. */
static inline void fill(unsigned char *bytes, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size; at += sizeof seed) {
        seed = scramble(seed);
        memcpy(bytes + at, &seed, size - at < sizeof seed ? size - at : sizeof seed);
    }
}

static inline bool is_filled(const unsigned char *bytes, size_t size, uint64_t seed)
{
    static unsigned char expected[LONGEST_TEXT];
    fill(expected, size, seed);
    return memcmp(bytes, expected, size) == 0;
}

static inline int write_setting(const char *name, const char *value)
{
    char path[128];
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    int file = open(path, O_WRONLY);
    if (file < 0)
        return -1;
    int written = write(file, value, strlen(value));
    int error = errno;
    close(file);
    errno = error;
    return written < 0 ? -1 : 0;
}
