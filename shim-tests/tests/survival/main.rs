//! The evidence that no death, stop, shortage or damage breaks a namespace.
//!
//! `make test` samples. `make soak` sets `SOAK=1`, and then every test does all of its work.
#![cfg(target_arch = "x86_64")]

mod containers;
mod damage;
mod deaths;
mod displacement;
mod environment;
mod failures;
mod fairness;
mod fuzz;
mod kills;
mod model;
mod rig;
mod sandboxes;
mod scale;
mod scarcity;
mod stops;
mod strangers;
