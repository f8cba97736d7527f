//! OpenTelemetry's protocol. `json` and `protobuf` decode an export request into the messages of
//! `model`, and one walk, [`records::Records`], turns those into rows.

mod events;
mod export;
mod file;
mod frames;
mod json;
mod metrics;
mod model;
mod protobuf;
mod records;
mod request;
mod value;

pub use export::ExportFormat;
