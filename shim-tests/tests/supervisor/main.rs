//! Programs that no preload reaches, served by the supervisor.

mod calls;
mod launching;
mod namespaces;
mod support;
mod survival;
mod unnoticed;
