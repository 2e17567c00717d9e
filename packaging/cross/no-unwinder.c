/* Rust's standard library asks for an unwinder, which musl lacks. A program that aborts on a panic
 * uses it only for backtraces, and these make every backtrace empty. */
long _Unwind_Backtrace(void) { return 0; }
long _Unwind_FindEnclosingFunction(void) { return 0; }
long _Unwind_GetCFA(void) { return 0; }
long _Unwind_GetIP(void) { return 0; }
