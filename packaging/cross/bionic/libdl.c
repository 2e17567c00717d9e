/* Debian's copy of bionic comes without a libdl.so. That library only passes each call on to the
 * loader, with the address of its own caller. */
#define FORWARD(name, parameters, ...) \
    long __loader_##name();            \
    long name parameters { return __loader_##name(__VA_ARGS__); }
#define CALLER __builtin_return_address(0)

FORWARD(android_get_application_target_sdk_version, (void), )
FORWARD(dl_iterate_phdr, (long visit, long data), visit, data)
FORWARD(dladdr, (long address, long info), address, info)
FORWARD(dlclose, (long handle), handle)
FORWARD(dlerror, (void), )
FORWARD(dlopen, (long path, long flags), path, flags, CALLER)
FORWARD(dlsym, (long handle, long name), handle, name, CALLER)
FORWARD(dlvsym, (long handle, long name, long version), handle, name, version, CALLER)
