/* A shared object for bypass.c, which loads it with dlopen or beside other preloads. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Hides libc's function from this object only if it is bound deeply. */
long gethostid(void) { return 4242; }
long plugin_host_id(void) { return gethostid(); }

int plugin_use_objects(int queue, int set, int segment) {
    struct { long type; char text[6]; } message = {1, "plugin"};
    char *memory = shmat(segment, NULL, 0);
    if (memory == (void *)-1) return -1;
    *memory = 'p';
    return shmdt(memory) | msgsnd(queue, &message, sizeof message.text, 0)
         | semctl(set, 0, SETVAL, 1) | syscall(SYS_semop, set, &(struct sembuf){0, 1, 0}, 1);
}

static void report(long type) {
    const char *key = getenv("PLUGIN_REPORTS_TO");
    if (key && msgsnd(msgget(atoi(key), 0), &type, 0, 0)) perror("plugin");
}

__attribute__((constructor)) static void loaded(void) { report(1); }
__attribute__((destructor)) static void unloaded(void) { report(2); }
