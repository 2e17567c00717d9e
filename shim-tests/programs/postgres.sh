#!/bin/bash
# PostgreSQL with all its shared memory in segments: pgbench, a parallel query, and the interlock
# that reads shm_nattch to keep a new server away from a killed one's surviving children.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

PATH=$(pg_config --bindir):$PATH
export PGHOST=$scratch PGPORT=5432 PGUSER=tester PGDATABASE=postgres PGDATA=$scratch/data
server='' children=()

# The children start sessions of their own, so nobody else would end them.
clean_up() {
    [ -z "$server" ] || list_children
    kill -KILL ${server:+"$server"} "${children[@]}" 2>/dev/null || true
    rm -rf "$scratch"
}
trap clean_up EXIT

query() { psql -XAtqc "$1"; }
list_children() { mapfile -t children < <(pgrep -P "$server"); }
attachments() { ipcs -m -i "$segment" 2>/dev/null | sed -n 's/.*nattch=\([0-9]*\).*/\1/p'; }
attachments_are() { [ "$(attachments)" = "$1" ]; }

start_server() {
    "${unprivileged[@]}" postgres >>log 2>&1 &
    server=$!
    eventually pg_isready -q
    segment=$(awk 'NR == 7 { print $2 }' data/postmaster.pid)
}

expect_balanced_books() {
    expect 'transactions and balance' '800|t' "$(query \
        'select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history')"
}

# The children never call shmat on the main segment: they inherit it.
only_the_servers_own_processes_are_attached() {
    list_children
    [ "$(pgrep -c -P "$server" -f "$PGUSER")" = 0 ] && attachments_are $((${#children[@]} + 1))
}

"${unprivileged[@]}" initdb --no-sync --auth trust --username "$PGUSER" >log 2>&1 || fail initdb
cat >>data/postgresql.conf <<CONF
listen_addresses = ''
unix_socket_directories = '$scratch'
shared_memory_type = sysv
dynamic_shared_memory_type = sysv
shared_buffers = 32MB
fsync = off
autovacuum = off
parallel_setup_cost = 0
parallel_tuple_cost = 0
min_parallel_table_scan_size = 0
CONF
start_server
pgbench --initialize --quiet >>log 2>&1 || fail 'pgbench --initialize'
pgbench --client 4 --transactions 200 >>log 2>&1 || fail pgbench
expect_balanced_books
expect_line 'Workers Launched: [1-9]' query \
    'explain analyze select count(*) from pgbench_accounts a join pgbench_accounts b using (aid)'
eventually only_the_servers_own_processes_are_attached

# One stopped child survives the crash.
kill -STOP "$server" "${children[@]}"
kill -KILL "$server" "${children[@]:1}"
wait "$server" 2>/dev/null || true
server='' children=("${children[0]}")
eventually attachments_are 1
! "${unprivileged[@]}" timeout 60 postgres >>log 2>&1 || fail 'a second server ran'
expect_line 'pre-existing shared memory block.*still in use' cat log

kill -KILL "${children[0]}"
children=()
eventually attachments_are 0
start_server
expect_balanced_books
kill -INT "$server"
wait "$server" || fail shutdown
server=''
expect 'attachments after shutdown' '' "$(attachments)"
echo ok
