//! An HTTP server for one index.
//!
//! A request passes `connections` (TLS, and limits on clients) and `guard` (who may ask), and then
//! reaches a `service`. Network threads only move bytes: the work runs on threads that may block.

mod body;
mod connections;
mod guard;
mod metrics;
mod options;
mod read;
mod receive;
mod refusal;
mod server;
mod service;
mod shared;

pub use options::ServeOptions;
pub use server::Server;
