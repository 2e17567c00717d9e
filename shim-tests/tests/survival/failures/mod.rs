//! Whatever a call is refused, it happens once and says so, or does not happen and gives an errno.

mod injection;
mod migration;
mod racers;
mod scenes;
mod trial;
