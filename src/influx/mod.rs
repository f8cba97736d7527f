//! InfluxDB's formats. In both, each numeric field of a point becomes a sample of the metric
//! `<measurement>_<field>`.

mod annotated;
mod lines;
mod samples;
mod scan;
