/* starts HOW PATH ARGUMENT...: starts the program under the name "renamed", with no environment. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "too few arguments");
    char *how = argv[1], *path = argv[2], **words = argv + 2, *nothing[] = {NULL};
    int status, failure;
    pid_t child;
    words[0] = "renamed";
    if (!strcmp(how, "execve"))
        execve(path, words, nothing);
    else if (!strcmp(how, "execvpe"))
        execvpe(path, words, nothing);
    else if (!strcmp(how, "fexecve"))
        fexecve(open(path, O_PATH | O_CLOEXEC), words, nothing);
    else if (!strcmp(how, "spawn") && (failure = posix_spawnp(&child, path, NULL, NULL, words, nothing)))
        errx(1, "%s", strerror(failure));
    else if (!strcmp(how, "spawn") && waitpid(child, &status, 0) == child)
        return status != 0;
    err(1, "%s", how);
}
