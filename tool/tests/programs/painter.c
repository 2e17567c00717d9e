/* Draws an image on display 7, through shared memory if the server offers that, and says what it
 * used and what it reads back. With an argument, it only holds a segment full of other pixels. */
#include <X11/Xlib.h>
#include <X11/Xutil.h>
#include <X11/extensions/XShm.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

enum { SIDE = 32, DEPTH = 24, SIZE = SIDE * SIDE * 4 };

int main(int argc, char **argv)
{
    XShmSegmentInfo segment = {.shmid = shmget(IPC_PRIVATE, SIZE, 0666)};
    segment.shmaddr = memset(shmat(segment.shmid, NULL, 0), argc > 1 ? 0x11 : 0x55, SIZE);
    if (argc > 1)
        return fopen(argv[1], "w") && pause();

    Display *display = XOpenDisplay(":7");
    if (!display)
        errx(1, "cannot open the display");
    XImage *image = XShmCreateImage(display, DefaultVisual(display, 0), DEPTH, ZPixmap, segment.shmaddr, &segment, SIDE, SIDE);
    Pixmap canvas = XCreatePixmap(display, DefaultRootWindow(display), SIDE, SIDE, DEPTH);
    Bool is_shared = XShmQueryExtension(display) && XShmAttach(display, &segment);
    if (is_shared)
        XShmPutImage(display, canvas, DefaultGC(display, 0), image, 0, 0, 0, 0, SIDE, SIDE, False);
    else
        XPutImage(display, canvas, DefaultGC(display, 0), image, 0, 0, 0, 0, SIDE, SIDE);
    XImage *drawn = XGetImage(display, canvas, 0, 0, SIDE, SIDE, AllPlanes, ZPixmap);
    printf("%s:%06lx\n", is_shared ? "shared" : "sent", XGetPixel(drawn, 3, 3) & 0xffffff);
}
