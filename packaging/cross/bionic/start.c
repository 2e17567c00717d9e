/* What Android's NDK links into each program: the entry point, and atexit. The tests also
 * call two functions that bionic lacks. */
int main(int count, char **words);
int __cxa_atexit(void (*run)(void), void *argument, void *owner);
void __libc_init(void *stack, void *unused, int (*run)(int, char **), void *lists);

void (*signal(int number, void (*handler)(int)))(int);

/* Android's loader handles these signals to report crashes. The tests expect no handlers, except for
 * a program that defines this name. */
extern const int keeps_crash_handlers __attribute__((weak));
static const int crashes[] = {4, 5, 6, 7, 8, 11, 16, 31};

int atexit(void (*run)(void)) { return __cxa_atexit(run, 0, 0); }
long gethostid(void) { return 0; }
int pthread_mutexattr_setrobust(void) { return -1; }

__attribute__((used)) static void begin(void *stack) {
    /* The loader has already run the constructors, so bionic is given three empty lists. */
    static void *lists[8];
    for (unsigned at = 0; !&keeps_crash_handlers && at < sizeof crashes / sizeof *crashes; at++)
        signal(crashes[at], 0);
    __libc_init(stack, 0, main, lists);
}

__asm__(".text; .globl _start; _start: mov x0, sp; b begin");
