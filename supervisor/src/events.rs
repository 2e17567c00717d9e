//! The tracer's one loop. It hears of stops, deaths and replies, and runs a task for each thread.
//!
//! No task may block. A proxy can be waiting for a lock that a preloaded thread holds, and that
//! thread for the tracer to resume it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use async_channel::{Receiver, Sender, bounded, unbounded};
use async_executor::{LocalExecutor, Task};
use libc::{WEXITED, WNOHANG, WNOWAIT, WSTOPPED, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::filter::Way;
use super::tracee::Tracee;

const TICK_MILLISECONDS: u8 = 1;
/// The epoll key of `SIGCHLD`. A proxy's key is its pid.
const CHILDREN: u64 = 0;
const PEEK: c_int = WEXITED | WNOHANG | WNOWAIT;

pub struct Events {
    executor: LocalExecutor<'static>,
    epoll: Epoll,
    children: SignalFd,
    threads: RefCell<HashMap<Pid, Mailbox>>,
    /// Threads that have stopped before their makers have named them.
    strays: RefCell<Vec<Pid>>,
    /// Shared with each thread that is in a call which may make another.
    births: Rc<()>,
    /// Also counts the calls whose threads were killed, and may have left a child.
    unfinished_births: Cell<usize>,
    proxies: RefCell<HashMap<Pid, Listener>>,
    /// Shared with each proxy that owes a reply.
    debts: Rc<()>,
    sleepers: RefCell<VecDeque<(Instant, Sender<()>)>>,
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
    /// The process that cannot go on without the proxy.
    dependant: Pid,
}

/// What [`Events::run`] leaves to its caller.
pub enum News {
    /// A thread has appeared whose maker was killed before it could say so.
    Orphan(Pid),
    /// A thread is dead, and its parent is about to learn that.
    Death(Pid),
}

impl Events {
    /// `SIGCHLD` must be blocked.
    pub fn new() -> Result<&'static Self> {
        let epoll = Epoll::new(EpollCreateFlags::empty())?;
        let children =
            SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        epoll.add(&children, EpollEvent::new(EpollFlags::EPOLLIN, CHILDREN))?;
        Ok(Box::leak(Box::new(Self {
            executor: LocalExecutor::new(),
            epoll,
            children,
            threads: RefCell::default(),
            strays: RefCell::default(),
            births: Rc::default(),
            unfinished_births: Cell::default(),
            proxies: RefCell::default(),
            debts: Rc::default(),
            sleepers: RefCell::default(),
        })))
    }

    /// Gives a traced thread its task, unless it has one or is gone. The task is dropped at the
    /// thread's death, before any other process can learn of that.
    pub fn follow<F: Future<Output = ()> + 'static>(
        &self,
        thread: Pid,
        way: Way,
        task: impl FnOnce(Tracee) -> F,
    ) {
        if wait(Some(thread), PEEK).is_err() {
            return;
        }
        let mut threads = self.threads.borrow_mut();
        let mailbox = threads.entry(thread).or_insert_with(|| Mailbox::new(thread));
        if let Some((statuses, ending)) = mailbox.unclaimed.take() {
            let tracee = Tracee { id: mailbox.id.clone(), statuses, ending, way };
            mailbox.task = Some(self.executor.spawn(task(tracee)));
        }
    }

    /// Runs an attempt to make a thread. Meanwhile no new thread is taken for an orphan.
    pub async fn expecting_birth<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let _under_way = self.births.clone();
        self.unfinished_births.update(|count| count + 1);
        attempt.await.inspect(|_| self.unfinished_births.update(|count| count - 1))
    }

    /// The result gets a message whenever the proxy writes. If the proxy dies, so does `dependant`.
    pub fn listen(&self, proxy: Pid, socket: impl AsFd, dependant: Pid) -> Result<Receiver<()>> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        let (is_readable, receiver) = bounded(1);
        self.proxies.borrow_mut().insert(proxy, Listener { is_readable, dependant });
        self.epoll.add(socket, EpollEvent::new(flags, proxy.as_raw() as u64)).map(|()| receiver)
    }

    /// Proxies are listened to only while one of these is kept.
    pub fn expect_reply(&self) -> Rc<()> {
        self.debts.clone()
    }

    /// Kills a proxy. Once this returns, its signs of life are gone.
    pub fn dismiss(&self, proxy: Pid, socket: impl AsFd) {
        let _ = self.epoll.delete(socket);
        if self.proxies.borrow_mut().remove(&proxy).is_some() {
            let _ = kill(proxy, Signal::SIGKILL);
            let _ = wait(Some(proxy), WEXITED);
        }
    }

    /// Waits a moment.
    pub async fn tick(&self) {
        let (alarm, ringing) = bounded(1);
        let due = Instant::now() + Duration::from_millis(TICK_MILLISECONDS.into());
        self.sleepers.borrow_mut().push_back((due, alarm));
        let _ = ringing.recv().await;
    }

    /// Runs until no traced thread is left. The last one may stay unreaped. Its parent then learns
    /// of its death only when the tracer has ended, and has let go of the namespace.
    pub fn run(&self, mut hear: impl FnMut(News)) -> Result<()> {
        loop {
            self.run_tasks();
            if Rc::strong_count(&self.births) == 1 {
                self.strays.take().into_iter().map(News::Orphan).for_each(&mut hear);
                self.run_tasks();
            }
            match self.next_change().and_then(|change| self.collect(change, &mut hear)) {
                Err(Errno::ECHILD) => return Ok(()),
                Err(Errno::EINTR) => {}
                result => result?,
            }
        }
    }

    /// Sleeps until a child changes, a proxy replies or a tick is due.
    fn next_change(&self) -> Result<Change> {
        let has_sleepers = self.has_sleepers();
        // The usual case, which takes two system calls fewer.
        if !has_sleepers && Rc::strong_count(&self.debts) == 1 {
            return wait(None, PEEK & !WNOHANG);
        }
        let mut ready = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut ready, has_sleepers.then_some(TICK_MILLISECONDS))?;
        self.wake_sleepers();
        let mut change = Ok(None);
        for key in ready[..count].iter().map(EpollEvent::data) {
            if key == CHILDREN {
                change = self.children.read_signal().and_then(|_| wait(None, PEEK));
            } else if let Some(proxy) = self.proxies.borrow().get(&Pid::from_raw(key as i32)) {
                let _ = proxy.is_readable.try_send(());
            }
        }
        change
    }

    fn run_tasks(&self) {
        while self.executor.try_tick() {}
    }

    fn has_sleepers(&self) -> bool {
        let mut sleepers = self.sleepers.borrow_mut();
        sleepers.retain(|(_, alarm)| !alarm.is_closed());
        !sleepers.is_empty()
    }

    fn wake_sleepers(&self) {
        let (mut sleepers, now) = (self.sleepers.borrow_mut(), Instant::now());
        let due = sleepers.partition_point(|(due, _)| *due <= now);
        sleepers.drain(..due);
    }

    /// Takes every waiting stop before any thread is resumed, so that busy ones starve nobody.
    /// Fails with `ECHILD` when no thread is left.
    fn collect(&self, mut change: Change, hear: &mut impl FnMut(News)) -> Result<()> {
        while let Some((child, status)) = change {
            match status {
                Some(_) => self.take_stop(child),
                None => self.take_death(child, hear)?,
            }
            change = wait(None, PEEK)?;
        }
        Ok(())
    }

    fn take_stop(&self, thread: Pid) {
        // It may have been killed since we looked, and that must not be reaped here.
        let Ok(Some((_, Some(status)))) = wait(Some(thread), WSTOPPED | WNOHANG) else { return };
        let (mut threads, event) = (self.threads.borrow_mut(), status >> 8);
        if event == libc::PTRACE_EVENT_EXEC
            && let Ok(former) = ptrace::getevent(thread)
            && let Some(mailbox) = threads.remove(&Pid::from_raw(former as i32))
        {
            mailbox.id.set(thread);
            threads.insert(thread, mailbox);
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

    fn take_death(&self, child: Pid, hear: &mut impl FnMut(News)) -> Result<()> {
        let (proxy, mailbox) =
            (self.proxies.borrow_mut().remove(&child), self.threads.borrow_mut().remove(&child));
        if let Some(proxy) = proxy
            && self.threads.borrow().contains_key(&proxy.dependant)
        {
            let _ = kill(proxy.dependant, Signal::SIGKILL);
        }
        if let Some(mailbox) = mailbox {
            drop(mailbox);
            self.run_tasks();
            hear(News::Death(child));
            if self.threads.borrow().is_empty() && self.unfinished_births.get() == 0 {
                return Err(Errno::ECHILD);
            }
        }
        wait(Some(child), WEXITED | WNOHANG).map(drop)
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

/// A child that has changed, with the status of its stop, or `None` if it is dead.
type Change = Option<(Pid, Option<c_int>)>;

/// A tracer is told of its threads' stops whatever the flags.
#[allow(unsafe_code)]
fn wait(child: Option<Pid>, flags: c_int) -> Result<Change> {
    let (kind, id) = child.map_or((libc::P_ALL, 0), |child| (libc::P_PID, child.as_raw() as u32));
    // SAFETY: `siginfo_t` is plain data, which the call fills with a child's pid and status.
    unsafe {
        let mut details: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &raw mut details, flags | libc::__WALL))?;
        let status = (details.si_code == libc::CLD_TRAPPED).then(|| details.si_status());
        Ok((details.si_pid() != 0).then(|| (Pid::from_raw(details.si_pid()), status)))
    }
}
