/* A library that renames the lines NStgid, NSpid, NSpgid and NSsid in whatever its process reads.
 * A line's name may arrive in two pieces, so the last bytes of the previous read are remembered. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

ssize_t read(int file, void *buffer, size_t room) {
    static char before[2];
    ssize_t count = syscall(SYS_read, file, buffer, room);
    for (char *letter = buffer; letter < (char *)buffer + count; letter++) {
        if (before[0] == '\n' && before[1] == 'N' && *letter == 'S') *letter = '-';
        before[0] = before[1];
        before[1] = *letter;
    }
    return count;
}
