//! Files, object stores and HTTP, with the one retry layer.
//!
//! Every call blocks, may be made from any thread, and stops when its [`Job`](crate::Job) is
//! interrupted. A file becomes visible whole or not at all.

mod bucket;
mod cloud;
mod failure;
mod http;
mod local;
mod location;
mod multipart;
mod object;
mod profile;
mod retry;
mod runtime;
mod secrets;
mod spool;
mod transient;
mod upload;

pub use http::{Answer, Auth, Endpoint};
pub use location::{Entry, Location};
pub use object::{Object, ObjectStream};
pub use profile::read_profiles_with;
pub use retry::{Retrier, Retry};
pub use runtime::install_tls;
pub use secrets::StorageOptions;
pub use spool::Spool;
pub use upload::Upload;
