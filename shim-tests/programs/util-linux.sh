#!/bin/bash
# Objects outlive the process that made them, and the tools that read /proc see them.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

create() { ipcmk "$@" | awk '{ print $NF }'; }
queue=$(create -Q -p 0640)
set=$(create -S 3 -p 0600)
segment=$(create -M 12345 -p 0644)

expect_line "^0x[0-9a-f]+ +$queue +[^ ]+ +640 +0 +0" ipcs -q
expect_line "^0x[0-9a-f]+ +$set +[^ ]+ +600 +3" ipcs -s
expect_line "^0x[0-9a-f]+ +$segment +[^ ]+ +644 +12345 +0" ipcs -m
expect semaphores 3 "$(ipcs -s -i "$set" | grep -Ec '^[0-2] +0 +0 +0 ')"
expect_line 'qbytes=16384' ipcs -q -i "$queue"
expect_line 'allocated queues = 1$' ipcs -u
expect_line 'semaphore max value = 32767' ipcs -l
expect_line "^$segment 12345$" lsipc -m -b -r --noheadings -o ID,SIZE
expect_line '^SEMMNI 1$' lsipc -g -r --noheadings -o RESOURCE,USED

ipcrm -Q "$(ipcs -q | awk '/^0x/ { print $1 }')" -s "$set" -m "$segment"
expect 'refusals to remove twice' 3 "$(ipcrm -q "$queue" -s "$set" -m "$segment" 2>&1 | wc -l)"
expect 'objects left' 0 "$(ipcs | grep -c ^0x)"
echo ok
