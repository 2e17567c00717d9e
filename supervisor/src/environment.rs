//! Which namespace a thread uses. As for a preloaded program, its environment says so at each exec,
//! and `CLONE_NEWIPC` and `setns` move it to another in between.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use sysvshim_core::store::location::{ENTERED, Terms};
use sysvshim_core::store::unshared::Departure;
use sysvshim_core::store::{Binding, Cause, Request};

use crate::filter::Mechanisms;
use crate::proxy::OpenNamespace;
use crate::status::User;

pub const NAMESPACE: &str = "SYSVSHIM_NAMESPACE";
const TICKET: &str = "SYSVSHIM_TICKET";
const GROUP: &str = "SYSVSHIM_GROUP";
pub const TRACE: &str = "SYSVSHIM_TRACE";
const ONLY: &str = "SYSVSHIM_ONLY";

/// The variables that together name a namespace.
pub const NAMING: [&str; 3] = [NAMESPACE, TICKET, GROUP];

/// The variables of an environment that concern the shim.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<Vec<u8>, Vec<u8>>);

/// What the threads that were started with the same variables share.
pub struct Environment {
    pub variables: Variables,
    pub mechanisms: Mechanisms,
    /// Who chose the variables, unless the launcher did. The proxies become that user.
    pub user: Option<User>,
    /// The tracer opens only the launcher's namespace. Each proxy opens any other for itself, since
    /// that may block, and since a private one can be removed only when nobody has it open.
    pub namespace: Option<OpenNamespace>,
}

/// The environments that stand in for the kernel's IPC namespaces, by the inodes of those.
#[derive(Default)]
pub struct KernelNamespaces(RefCell<HashMap<u64, Rc<Environment>>>);

impl Variables {
    /// Reads `NAME=value` entries. As in `getenv`, the first one of a name counts.
    pub fn of<'a>(entries: impl DoubleEndedIterator<Item = &'a [u8]>) -> Self {
        let entries =
            entries.filter(|it| it.starts_with(b"SYSVSHIM_") || it.starts_with(b"TMPDIR="));
        let pairs = entries.rev().filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((name.to_vec(), value[1..].to_vec()))
        });
        Self(pairs.collect())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }

    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.0.insert(name.into(), value.into());
    }

    pub fn mechanisms(&self) -> Mechanisms {
        Mechanisms::parse(self.get(ONLY).unwrap_or_default())
    }

    /// The namespace that they ask for, and whether they are all valid.
    pub fn request(&self) -> (Request, Result<(), Cause>) {
        let mut request = Request::new();
        let is_valid = request.read(|name| self.get(name));
        (request, is_valid)
    }

    /// Whether the proxies of both would do the same.
    fn mean_the_same_as(&self, other: &Self) -> bool {
        let names = [NAMESPACE, "SYSVSHIM_STORE", ONLY, TRACE, "SYSVSHIM_TRACE_TIMES"];
        names.iter().all(|name| self.get(name) == other.get(name))
            && self.request().0.ticket == other.request().0.ticket
    }
}

impl Environment {
    pub fn new(variables: Variables, user: Option<User>) -> Self {
        Self { mechanisms: variables.mechanisms(), variables, user, namespace: None }
    }

    /// The variables that hold after an exec, if they make a difference. The new program was given
    /// `new`, and the one before it `old`. A variable that has been removed or merely passed on
    /// keeps its present value.
    pub fn changed_by_exec(&self, old: &Variables, new: &Variables) -> Option<Variables> {
        let mut variables = self.variables.clone();
        let changes = new.0.iter().filter(|&(name, value)| old.0.get(name) != Some(value));
        variables.0.extend(changes.map(|(name, value)| (name.clone(), value.clone())));
        (!variables.mean_the_same_as(&self.variables)).then_some(variables)
    }

    /// An environment whose calls fail with a message. It is for a kernel namespace that no thread of
    /// this tree has been in, since nothing tells which objects are used there.
    pub fn unknown(&self) -> Self {
        let mut variables = self.variables.clone();
        variables.set(NAMESPACE, ENTERED);
        Self::new(variables, self.user.clone())
    }

    /// An environment with a fresh namespace, for the kernel's IPC namespace with this inode. The
    /// namespace is created at its first use.
    pub fn unshared(&self, launchers: &Self, inode: u64) -> Result<Self, Cause> {
        let (old, mut new) = (launchers.variables.request().0, Request::new());
        Departure::from(&old).arrive(&old, inode, &mut new)?;
        // Another user cannot create it beside the tracer's namespaces. A plain name will do.
        let is_own =
            self.user.as_ref().is_none_or(|it| it.uid == rustix::process::geteuid().as_raw());
        let plain = new.name.rsplit(|&byte| byte == b'/').next().filter(|_| !is_own);
        let (name, mut variables) = (plain.unwrap_or(&new.name), self.variables.clone());
        let terms = Terms { binding: Binding::Reserved, ..Terms::default() };
        variables.set(NAMESPACE, name);
        variables.set(TICKET, &new.ticket.unwrap_or_default().issued(name, terms));
        variables.set(GROUP, b"");
        Ok(Self::new(variables, self.user.clone()))
    }
}

impl KernelNamespaces {
    /// The kernel reuses an inode once its namespace is gone, which keeps this table small.
    pub fn note(&self, inode: u64, environment: &Rc<Environment>) {
        if inode != 0 {
            self.0.borrow_mut().insert(inode, environment.clone());
        }
    }

    pub fn find(&self, inode: u64) -> Option<Rc<Environment>> {
        self.0.borrow().get(&inode).cloned()
    }
}
