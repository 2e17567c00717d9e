/* Stands in for Android's loader. It starts no program, and only prints the preloads that it was
 * given, as starter.c does. It uses no C library, and is built with -nostdlib -static-pie. */
#include <stddef.h>
#include <sys/syscall.h>

static void call(long number, long a, const void *b, long c) {
#if defined __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = (long)b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
#endif
}

/* What follows `prefix` in `text`, or null if it does not begin with that. */
static const char *after(const char *prefix, const char *text) {
    while (*prefix)
        if (*prefix++ != *text++) return NULL;
    return text;
}

__attribute__((used)) static void begin(long *stack) {
    call(SYS_write, 1, "[", 1);
    for (char **entry = (char **)stack + *stack + 2; *entry; entry++)
        for (const char *at = after("LD_PRELOAD=", *entry); at && *at; at++) call(SYS_write, 1, at, 1);
    call(SYS_write, 1, "]\n", 2);
    call(SYS_exit_group, 0, NULL, 0);
}

#if defined __x86_64__
__asm__(".text; .globl _start; _start: mov %rsp, %rdi; call begin");
#else
__asm__(".text; .globl _start; _start: mov x0, sp; b begin");
#endif
