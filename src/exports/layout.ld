/* Packs what is used together into few pages. A process pays microseconds for each page that it
   touches first, and after a context switch it pays again to translate each.
   Only speed depends on the patterns, which match mangled names. */

/* These follow the loader's tables, which are read first of all. Old glibc needs its two lists of
   relocations side by side. */
SECTIONS {
    .rodata.early : { *(.rodata .rodata.*) }
    .text.early : {
        /* Start-up and exit. */
        *(.text.*ARGV_INIT_ARRAY* .text.*8sysvshim5start* .text.*8sysvshim6config* .text.*5hooks4exit*)
        *(.text.*8sysvshim4clib* .text.*9once_cell* .text.*6Ticket5parse* .text.*4text5parse* .text.*9from_utf8*)
        *(.text.*4core3fmt5write* .text.*12pad_integral* .text.*8LowerHex* .text.*Text*9write_str*)
        *(.text.*8Iterator4find* .text._exit)
        /* Opening the namespace and joining it. */
        *(.text.*8sysvshim4call* .text.*8sysvshim10connection* .text.*7signals7actions*)
        *(.text.*9namespace4open* .text.*7Request9directory* .text.*6Ticket6redeem* .text.*5Files4open*)
        *(.text.*10open_state* .text.*10write_char* .text.*6memory4view* .text.*8function4find*)
        *(.text.*7members5claim* .text.*7members4life* .text.*3sys6robust* .text.*3Pid3own*)
        *(.text.???get .text.*9functions6???get5serve*)
        *(.text.*3sys7counted*)
        /* What every wait uses lies between the calls on semaphores and those on queues. */
        . = ALIGN(4096);
        *(.text.semop .text.*9functions5semop5serve1*)
        *(.text.*13provide_waits* .text.*12read_and_run*)
        *(.text.*4time3now* .text.*4time6coarse* .text.*3Log4make* .text.*9wait_slot*)
        *(.text.*6Linger6resume* .text.*6Waiter2of1* .text.*10stale_last* .text.*15free_kept_entry*)
        *(.text.*10begin_wait* .text.*4User5probe* .text.sysvshim_copy .text.msgsnd .text.msgrcv)
        *(.text.*8Sleepers3add1* .text.*8Sleepers6unlink* .text.*8Sleepers6append* .text.*13provide_spare*)
        *(.text.*6Waiter8can_take* .text.*6Waiter5alert* .text.*5Queue4lock* .text.*5Stamp3set*)
        *(.text.*9functions6msgsnd5serve1* .text.*9functions6msgrcv5serve1*)
        *(.text.*20send_with_both_locks* .text.*17receive_when_sent*)
        /* Sleeping and waking. */
        *(.text.*3sys4time* .text.*3sys5futex* .text.*7journal3log* .text.*sysvshim_core6caller*)
        *(.text.*sysvshim_core7waiting* .text.*3sem4wait* .text.*3sem5serve* .text.*3sem7operate*)
        *(.text.*14share_out_room* .text.*3msg4send* .text.*3msg7receive*)
    }
} INSERT AFTER .rela.plt;

/* lld sorts this table by unsigned distances, so an unwinder can search it only if all code lies on
   one side. Otherwise a cancelled thread skips its destructors. */
SECTIONS {
    .eh_frame_hdr : { *(.eh_frame_hdr) }
} INSERT AFTER .text;

/* The loader copies each page that it relocates, so what follows should start on one. */
SECTIONS {
    .text.padding : { BYTE(0) . = ALIGN(4096); }
} INSERT AFTER .plt;

SECTIONS {
    /* With no gap before it, which the loader would close with a system call. */
    .data.early ALIGN(CONSTANT(MAXPAGESIZE)) : {
        /* All that is small shares a page, so the large buffers come last. */
        *(.data._* .data.DW.ref.* .bss.*sysvshim_core3* .bss.*HAS_SPOKEN*
          .bss.*8sysvshim5trace* .bss.*9isolation*)
        *(.bss.*4call6thread* .bss.*7process5FIRST* .bss.*7process5begin* .bss.*7process3PID*)
        *(.bss.*7process10REMEMBERED* .bss.*7signals*NEXT* .bss.*7signals*CA* .bss.*5hooks*NEXT*)
        *(.bss.*6config6CONFIG* .bss.*6config8IS_PLAIN* .bss.*6config7capture*)
        *(.bss.*6config5blank* .bss.*5hooks4fork* .bss.*8handover* .bss.*HAS_DRAFTS* .bss.*_OPENED*)
        *(.bss.*8sysvshim6config*)
        /* A first call fills the one, and the start of the other. */
        . = ALIGN(4096);
        *(.bss.*sysvshim_core*)
        *(.bss.*HANDLERS*)
        *(.bss.*8sysvshim7signals* .bss.*8sysvshim5hooks* .bss.*8sysvshim11attachments*)
        /* The loader would write zeroes into a last page that is not full. */
        . = ALIGN(4096);
    }
    /* At the edge of its mapping, the page that forks wipe splits it only once. */
    .bss.wiped : { *(.bss.*7process5WIPED*) }
} INSERT BEFORE .bss;
