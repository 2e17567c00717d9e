//! The release build of the tool, driven as a user would drive it.

mod compare;
mod conventions;
mod defaults;
mod displays;
mod doctor;
mod enable;
mod env;
mod install;
mod library;
mod linkage;
mod machine;
mod namespaces;
mod peek;
mod reach;
mod run;
mod sandboxes;
mod signals;
mod status;
mod stores;
mod strict;
mod support;
mod trust;
mod visits;
mod warnings;
