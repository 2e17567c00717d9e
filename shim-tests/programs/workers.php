<?php
// One process dies holding the lock. Four workers then count under it, and report by message.
const QUEUE = 1, LOCK = 2, VARIABLES = 3, MARKS = 4, COUNT = 1;

function listed(): int
{
    return (int) shell_exec('ipcs | grep -c ^0x');
}

$queue = msg_get_queue(QUEUE, 0600);
$variables = shm_attach(VARIABLES, 10000, 0600);
$marks = shmop_open(MARKS, 'n', 0600, 4);
shm_put_var($variables, COUNT, 0);

if (!pcntl_fork()) {
    sem_acquire($lock = sem_get(LOCK, 1, 0600));
    posix_kill(getmypid(), SIGKILL);
}
pcntl_wait($status);

foreach (range(1, 4) as $worker) {
    if (pcntl_fork()) {
        continue;
    }
    $lock = sem_get(LOCK, 1, 0600);
    foreach (range(1, 500) as $_) {
        sem_acquire($lock);
        shm_put_var($variables, COUNT, shm_get_var($variables, COUNT) + 1);
        sem_release($lock);
    }
    shmop_write(shmop_open(MARKS, 'w', 0, 0), "$worker", $worker - 1);
    msg_send($queue, $worker, ['from' => $worker]);
    exit;
}

$senders = '';
foreach (range(4, 1) as $worker) {
    msg_receive($queue, $worker, $type, 100, $message);
    $senders .= $message['from'];
}
while (pcntl_wait($status) > 0);
msg_receive($queue, 0, $type, 100, $message, true, MSG_IPC_NOWAIT, $error);

printf(
    'count %d, from %s, marks %s, queued %d, %s, listed %d, ',
    shm_get_var($variables, COUNT),
    $senders,
    shmop_read(shmop_open(MARKS, 'a', 0, 0), 0, 4),
    msg_stat_queue($queue)['msg_qnum'],
    $error == MSG_ENOMSG ? 'empty' : "error $error",
    listed(),
);

msg_remove_queue($queue);
sem_remove(sem_get(LOCK));
shm_remove($variables);
shmop_delete($marks);
unset($variables, $marks);
printf("left %d\n", listed());
