/* Packs what start-up and a first call touch into few pages, since each fault costs microseconds.
   Only speed depends on these patterns, which match mangled names. */

SECTIONS {
    .text.early : {
        /* Start-up. */
        *(.text.*ARGV_INIT_ARRAY* .text.*8sysvshim5start* .text.*8sysvshim6config*)
        /* Opening the namespace and joining it. */
        *(.text.*8sysvshim4call7process* .text.*8sysvshim10connection* .text.*5Local7prepare* .text.*5Local7refresh*)
        *(.text.*8sysvshim7signals4wrap* .text.*8sysvshim4clib* .text.*9once_cell*)
        *(.text.*sysvshim_core3sys* .text.*4CStr* .text.*8converts9from_utf8*)
        *(.text.*9namespace4open* .text.*9namespace8location* .text.*9namespace4view*)
        *(.text.*9namespace6thread* .text.*9namespace6caller* .text.*7Journal* .text.*4Seat*)
        /* The calls. */
        *(.text.???get .text.*sysvshim_core8registry* .text.msg* .text.sem* .text.shm*)
    }
} INSERT BEFORE .text;

SECTIONS {
    .data.early : ALIGN(4096) {
        /* Start-up. */
        *(.data._*memchr* .data.DW.ref.*)
        *(.bss.*8sysvshim6config* .bss.*8sysvshim5trace*)
        *(.bss.*8sysvshim5hooks*)
        /* A first call. */
        *(.bss.*7process5FIRST* .bss.*7process5begin* .bss.*7process3PID* .bss.*9isolation*)
        *(.bss.*7process10REMEMBERED* .bss.*sysvshim_core*)
        *(.bss.*8sysvshim7signals*)
        /* The loader would write zeroes into a last page that is not full. */
        . = ALIGN(4096);
    }
} INSERT AFTER .data;

/* At the edge of its mapping, the page that forks wipe splits it only once. */
SECTIONS {
    .bss.wiped : { *(.bss.*7process5WIPED*) }
} INSERT BEFORE .bss;
