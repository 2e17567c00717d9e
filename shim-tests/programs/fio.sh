#!/bin/bash
# fio shares its job table by fork, in a segment that it has already removed.
# With --iomem=shm its I/O buffers are segments too.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

fio --name=check --size=4m --numjobs=2 --rw=randwrite --verify=crc32c --iomem=shm \
    --group_reporting --minimal >log
expect 'error, KiB read and KiB written' '0;8192;8192' "$(cut -d';' -f5,6,47 log)"
echo ok
