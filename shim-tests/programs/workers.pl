# Three workers count under a lock, report by message, and leave an adjustment to a program that
# they execute. Then an alarm must interrupt msgrcv, despite SA_RESTART.
use strict;
use warnings;
use IPC::Msg;
use IPC::Semaphore;
use IPC::SharedMem;
use IPC::SysV qw(IPC_PRIVATE SEM_UNDO);
use POSIX;
use Time::HiRes 'ualarm';

my $queue = IPC::Msg->new(IPC_PRIVATE, 0600) or die $!;
my $set = IPC::Semaphore->new(IPC_PRIVATE, 2, 0600) or die $!;
my $memory = IPC::SharedMem->new(IPC_PRIVATE, 4, 0600) or die $!;
sub count { unpack 'N', $memory->read(0, 4) }

$set->setall(1, 0) or die $!;
for my $worker (1 .. 3) {
    next if fork;
    for (1 .. 300) {
        $set->op(0, -1, SEM_UNDO) or die $!;
        $memory->write(pack('N', count() + 1), 0, 4) or die $!;
        $set->op(0, 1, SEM_UNDO) or die $!;
    }
    $queue->snd($worker, "w$worker") or die $!;
    $set->op(1, 1, SEM_UNDO) or die $!;
    exec 'true';
}
1 while wait > 0;
my @reports = map { $queue->rcv(my $text, 10, -3) or die $!; $text } 1 .. 3;

sigaction(SIGALRM, POSIX::SigAction->new(sub { }, POSIX::SigSet->new, SA_RESTART));
ualarm 50_000, 50_000;
my $ending = !$queue->rcv(my $unused, 10) && $!{EINTR} ? 'EINTR' : "$!";
ualarm 0;

printf "count %d, from %s, values %d %d, attached %d, queued %d, %s\n",
    count(), "@reports", $set->getall, $memory->stat->nattch, $queue->stat->qnum, $ending;
$_->remove or die $! for $queue, $set, $memory;
