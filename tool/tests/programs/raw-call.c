/* raw-call NUMBER [ARGUMENT [32]] makes a system call by instruction, where no preload sees it.
   Its other arguments are zero. With 32, it makes it as an i386 program would. */
#include <stdlib.h>

int main(int argc, char **argv)
{
    long number = atol(argv[1]), first = argc > 2 ? atol(argv[2]) : 0;
#ifdef __x86_64__
    if (argc > 3)
        __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(0), "d"(0) : "memory");
    else
        __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(0), "d"(0) : "rcx", "r11");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = 0, x2 __asm__("x2") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
#endif
}
