//! Programs that no preload reaches, served by the supervisor.

mod calls;
mod launching;
mod support;
mod survival;
