//! The persistent REPL.

mod agents;
mod language;
mod recovery;
mod runaways;
mod shell;
mod tool;
