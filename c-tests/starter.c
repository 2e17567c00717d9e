/* starter start PROGRAM: starts the program in every way there is, and fails if it does. Otherwise
 * it prints its preloads. It needs no more than any C library has, in any word size. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAYS = 10 };

static int waited(pid_t child) {
    int status;
    return waitpid(child, &status, 0) != child || status != 0;
}

/* The program's directory is in PATH. */
static int start(int way, char *path) {
    char *name = strrchr(path, '/') + 1, *words[] = {name, NULL}, *nothing[] = {NULL};
    pid_t child;
    switch (way) {
    case 0: return execve(path, words, environ);
    case 1: return execve(path, words, nothing);
    case 2: return execl(path, name, NULL);
    case 3: return execvp(name, words);
    case 4: return execvpe(name, words, nothing);
    case 5: return fexecve(open(path, O_RDONLY), words, environ);
    case 6: return syscall(SYS_execve, path, words, environ);
    case 7: return posix_spawn(&child, path, NULL, NULL, words, environ) || waited(child);
    case 8: return posix_spawnp(&child, name, NULL, NULL, words, environ) || waited(child);
    default: return system(name) != 0;
    }
}

int main(int count, char **words) {
    if (count != 3) return printf("[%s]\n", getenv("LD_PRELOAD") ?: "") < 0;
    int failed = 0;
    for (int way = 0; way < WAYS; way++) {
        pid_t child = fork();
        if (child == 0) _exit(start(way, words[2]));
        failed |= waited(child);
    }
    return failed;
}
