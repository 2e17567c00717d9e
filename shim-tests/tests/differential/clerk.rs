//! A preloaded agent that uses /proc for supervised ones, to whom it shows only the kernel.

use std::process::{Child, Command};
use std::rc::Rc;
use std::time::Duration;

use crate::process::{Channel, Process};
use crate::protocol::Call;

pub struct Clerk {
    child: Child,
    pub process: Process,
}

impl Clerk {
    pub fn start(mut agent: Command, patience: Duration) -> Self {
        let channel = Rc::new(Channel::new());
        let child = agent.args(channel.far_ends().map(|end| end.to_string())).spawn().unwrap();
        Self { child, process: Process::greet(channel, patience).expect("the clerk did not start") }
    }

    pub fn takes(call: &Call) -> bool {
        matches!(call, Call::Read { .. } | Call::Write { .. })
    }
}

impl Drop for Clerk {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
