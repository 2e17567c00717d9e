//! The tracer's one loop. It hears of stops, deaths and replies, and runs a task for each thread.
//!
//! No task may block. A proxy can be waiting for a lock that a preloaded thread holds, and that
//! thread can be waiting for the tracer to resume it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use async_channel::{Receiver, Sender, bounded, unbounded};
use async_executor::{LocalExecutor, Task};
use libc::c_int;
use nix::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::alarms::Alarms;
use crate::children::{self, Change, Children};
use crate::filter::Way;
use crate::memory::AddressSpace;
use crate::tracee::Tracee;

const TICK: Duration = Duration::from_millis(1);
// The epoll keys. A proxy's key is its pid.
const CHILDREN: u64 = u64::MAX;
const ALARMS: u64 = u64::MAX - 1;

pub struct Events {
    executor: LocalExecutor<'static>,
    epoll: Epoll,
    children: RefCell<Children>,
    pub alarms: Alarms,
    threads: RefCell<HashMap<Pid, Mailbox>>,
    /// Threads that have stopped before their makers have named them.
    strays: RefCell<Vec<Pid>>,
    /// Threads that are in their last stop, and whose tasks have ended.
    finished: RefCell<Vec<Pid>>,
    /// Shared with each thread that is in a call which may make another.
    births: Rc<()>,
    /// Also counts the calls whose threads were killed, and may have left a child.
    unfinished_births: Cell<usize>,
    proxies: RefCell<HashMap<Pid, Listener>>,
}

struct Mailbox {
    id: Rc<Cell<Pid>>,
    statuses: Sender<c_int>,
    ending: Sender<()>,
    /// The other ends of those two, until a task takes them.
    unclaimed: Option<(Receiver<c_int>, Receiver<()>)>,
    task: Option<Task<()>>,
}

struct Listener {
    is_readable: Sender<()>,
    /// The pid of the process that cannot go on without the proxy, for as long as it lives.
    dependant: Weak<Pid>,
}

impl Events {
    /// `SIGCHLD` must be blocked.
    pub fn new() -> Result<&'static Self> {
        let epoll = Epoll::new(EpollCreateFlags::empty())?;
        let (children, alarms) = (Children::new()?, Alarms::new()?);
        epoll.add(&children, EpollEvent::new(EpollFlags::EPOLLIN, CHILDREN))?;
        epoll.add(&alarms, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, ALARMS))?;
        Ok(Box::leak(Box::new(Self {
            executor: LocalExecutor::new(),
            epoll,
            children: children.into(),
            alarms,
            threads: RefCell::default(),
            strays: RefCell::default(),
            finished: RefCell::default(),
            births: Rc::default(),
            unfinished_births: Cell::default(),
            proxies: RefCell::default(),
        })))
    }

    /// Gives a traced thread its task, unless it has one or is gone. The task must last until the
    /// thread's last stop. If the thread dies without one, the task is dropped before any other
    /// process can learn of the death.
    pub fn follow(
        &'static self,
        thread: Pid,
        way: Way,
        space: Rc<AddressSpace>,
        task: impl AsyncFnOnce(&Tracee) + 'static,
    ) {
        if !children::exists(thread) {
            return;
        }
        let mut threads = self.threads.borrow_mut();
        let mailbox = threads.entry(thread).or_insert_with(|| Mailbox::new(thread));
        if let Some((statuses, ending)) = mailbox.unclaimed.take() {
            let tracee =
                Tracee { id: mailbox.id.clone(), statuses, ending, way, space: space.into() };
            mailbox.task = Some(self.executor.spawn(async move {
                task(&tracee).await;
                self.finished.borrow_mut().push(tracee.id());
            }));
        }
    }

    /// Runs an attempt to make a thread. Meanwhile no new thread is taken for an orphan.
    pub async fn expecting_birth<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let _under_way = self.births.clone();
        self.unfinished_births.update(|count| count + 1);
        attempt.await.inspect(|_| self.unfinished_births.update(|count| count - 1))
    }

    /// The result gets a message whenever the proxy writes. If the proxy dies, so does `dependant`.
    pub fn listen(
        &self,
        proxy: Pid,
        socket: impl AsFd,
        dependant: Weak<Pid>,
    ) -> Result<Receiver<()>> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        let (is_readable, receiver) = bounded(1);
        self.proxies.borrow_mut().insert(proxy, Listener { is_readable, dependant });
        self.epoll.add(socket, EpollEvent::new(flags, proxy.as_raw() as u64)).map(|()| receiver)
    }

    /// Kills a proxy. Once this returns, its signs of life are gone.
    pub fn dismiss(&self, proxy: Pid, socket: impl AsFd) {
        let _ = self.epoll.delete(socket);
        if self.proxies.borrow_mut().remove(&proxy).is_some() {
            let _ = kill(proxy, Signal::SIGKILL);
            children::reap(proxy);
        }
    }

    /// Waits a moment.
    pub async fn tick(&self) {
        self.alarms.sleep_until(Instant::now() + TICK).await;
    }

    /// Runs until every traced thread has ended. `adopt` is told of each thread whose maker was
    /// killed before it could name it.
    ///
    /// The last thread is returned, if it is still in its last stop. Its parent learns of its death
    /// only once it is detached, or once the tracer has ended and so let go of the namespace.
    pub fn run(&self, mut adopt: impl FnMut(Pid)) -> Result<Option<Pid>> {
        loop {
            self.run_tasks();
            if Rc::strong_count(&self.births) == 1 {
                self.strays.take().into_iter().for_each(&mut adopt);
                self.run_tasks();
            }
            for thread in self.finished.take() {
                self.threads.borrow_mut().remove(&thread);
                if self.threads.borrow().is_empty() && self.unfinished_births.get() == 0 {
                    return Ok(Some(thread));
                }
                // A thread that died traced would be the tracer's to reap first. Until then its
                // pidfd would be readable, and yet its parent could not reap it.
                let _ = ptrace::detach(thread, None);
                self.children.borrow_mut().owe_a_walk();
            }
            match self.await_news() {
                Err(Errno::ECHILD) => return Ok(None),
                Err(Errno::EINTR) => {}
                result => result?,
            }
        }
    }

    /// Sleeps until a child changes, a proxy writes or an alarm is due, and wakes the tasks that
    /// are concerned. Fails with `ECHILD` when no thread is left.
    fn await_news(&self) -> Result<()> {
        let (mut children, threads) = (self.children.borrow_mut(), self.threads.borrow().len());
        self.alarms.set_timer(children.next_walk(threads))?;
        let (mut ready, mut is_signalled) = ([EpollEvent::empty(); 64], false);
        let count = self.epoll.wait(&mut ready, EpollTimeout::NONE)?;
        for key in ready[..count].iter().map(EpollEvent::data) {
            match key {
                CHILDREN => is_signalled = true,
                ALARMS => self.alarms.ring(),
                proxy => {
                    if let Some(proxy) = self.proxies.borrow().get(&Pid::from_raw(proxy as i32)) {
                        let _ = proxy.is_readable.try_send(());
                    }
                }
            }
        }
        children.collect(is_signalled, threads, |child, change| match change {
            Change::Stopped(status) => self.take_stop(child, status),
            Change::Dead => self.take_death(child),
        })
    }

    fn run_tasks(&self) {
        while self.executor.try_tick() {}
    }

    fn take_stop(&self, thread: Pid, status: c_int) {
        let (mut threads, event) = (self.threads.borrow_mut(), status >> 8);
        if event == libc::PTRACE_EVENT_EXEC
            && let Ok(former) = ptrace::getevent(thread)
            && let Some(mailbox) = threads.remove(&Pid::from_raw(former as i32))
        {
            mailbox.id.set(thread);
            threads.insert(thread, mailbox);
            // The first thread, whose ID this one has taken over, is gone without a trace.
            self.finished.borrow_mut().retain(|&finished| finished != thread);
        }
        let mailbox = threads.entry(thread).or_insert_with(|| {
            self.strays.borrow_mut().push(thread);
            Mailbox::new(thread)
        });
        if event == libc::PTRACE_EVENT_EXIT {
            mailbox.ending.close();
        } else {
            let _ = mailbox.statuses.try_send(status);
        }
    }

    /// A proxy has been killed, or a thread was killed in a way that made it skip its last stop.
    fn take_death(&self, child: Pid) {
        let (proxy, mailbox) =
            (self.proxies.borrow_mut().remove(&child), self.threads.borrow_mut().remove(&child));
        if let Some(dependant) = proxy.and_then(|proxy| proxy.dependant.upgrade()) {
            let _ = kill(*dependant, Signal::SIGKILL);
        }
        drop(mailbox);
        self.run_tasks();
        children::reap(child);
    }
}

impl Mailbox {
    fn new(thread: Pid) -> Self {
        let (statuses, ending) = (unbounded(), bounded(1));
        Self {
            id: Rc::new(Cell::new(thread)),
            statuses: statuses.0,
            ending: ending.0,
            unclaimed: Some((statuses.1, ending.1)),
            task: None,
        }
    }
}
