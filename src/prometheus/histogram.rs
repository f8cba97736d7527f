//! The `Histogram` message, which remote read and both versions of remote write share.

use std::sync::Arc;

use prost::Message;

use crate::model::{BucketLayout, BucketSpan, Histogram, ResetHint};

#[derive(Clone, Copy, PartialEq, Message)]
struct WireSpan {
    #[prost(sint32, tag = "1")]
    offset: i32,
    #[prost(uint32, tag = "2")]
    length: u32,
}

/// Every `double` is held as its bits. Which count is given tells integers from floats.
#[derive(Clone, PartialEq, Message)]
pub struct WireHistogram {
    #[prost(uint64, optional, tag = "1")]
    count: Option<u64>,
    #[prost(fixed64, optional, tag = "2")]
    float_count: Option<u64>,
    #[prost(fixed64, tag = "3")]
    sum_bits: u64,
    #[prost(sint32, tag = "4")]
    schema: i32,
    #[prost(fixed64, tag = "5")]
    zero_threshold_bits: u64,
    #[prost(uint64, optional, tag = "6")]
    zero_count: Option<u64>,
    #[prost(fixed64, optional, tag = "7")]
    float_zero_count: Option<u64>,
    #[prost(message, repeated, tag = "8")]
    negative_spans: Vec<WireSpan>,
    #[prost(sint64, repeated, tag = "9")]
    negative_deltas: Vec<i64>,
    #[prost(fixed64, repeated, tag = "10")]
    negative_floats: Vec<u64>,
    #[prost(message, repeated, tag = "11")]
    positive_spans: Vec<WireSpan>,
    /// Each bucket's count, less that of the bucket before.
    #[prost(sint64, repeated, tag = "12")]
    positive_deltas: Vec<i64>,
    #[prost(fixed64, repeated, tag = "13")]
    positive_floats: Vec<u64>,
    #[prost(int32, tag = "14")]
    reset_hint: i32,
    #[prost(int64, tag = "15")]
    pub timestamp_ms: i64,
    #[prost(fixed64, repeated, tag = "16")]
    custom_bound_bits: Vec<u64>,
}

impl WireHistogram {
    pub fn new(timestamp_ms: i64, histogram: &Histogram) -> Self {
        let (layout, is_float) = (&*histogram.layout, histogram.is_float);
        let spans = |spans: &[BucketSpan]| {
            let wire = |&BucketSpan { offset, length }| WireSpan { offset, length };
            spans.iter().map(wire).collect()
        };
        let deltas = |counts: &[u64]| {
            let mut before = 0;
            let delta =
                |count: &u64| count.wrapping_sub(std::mem::replace(&mut before, *count)) as i64;
            counts.iter().map(delta).collect()
        };
        let mut wire = Self {
            sum_bits: histogram.sum_bits,
            schema: layout.schema,
            zero_threshold_bits: layout.zero_threshold_bits,
            negative_spans: spans(&layout.negative_spans),
            positive_spans: spans(&layout.positive_spans),
            reset_hint: histogram.reset_hint as i32,
            timestamp_ms,
            custom_bound_bits: layout.custom_bound_bits.clone(),
            ..Self::default()
        };
        let totals = (Some(histogram.count), Some(histogram.zero_count));
        let (positive, negative) = histogram.sides();
        if is_float {
            (wire.float_count, wire.float_zero_count) = totals;
            (wire.positive_floats, wire.negative_floats) = (positive.into(), negative.into());
        } else {
            (wire.count, wire.zero_count) = totals;
            (wire.positive_deltas, wire.negative_deltas) = (deltas(positive), deltas(negative));
        }
        wire
    }

    /// The sample, or why Prometheus would refuse it.
    pub fn to_histogram(&self) -> Result<Histogram, String> {
        let spans = |spans: &[WireSpan]| {
            let own = |&WireSpan { offset, length }| BucketSpan { offset, length };
            spans.iter().map(own).collect()
        };
        let layout = BucketLayout {
            schema: self.schema,
            zero_threshold_bits: self.zero_threshold_bits,
            positive_spans: spans(&self.positive_spans),
            negative_spans: spans(&self.negative_spans),
            custom_bound_bits: self.custom_bound_bits.clone(),
        };
        let bounds = self
            .custom_bound_bits
            .iter()
            .map(|bits| f64::from_bits(*bits));
        if !bounds.chain([f64::INFINITY]).is_sorted_by(|a, b| a < b) {
            return Err("the custom bounds do not rise, or end with infinity".into());
        }
        let is_float = self.float_count.is_some();
        let (zero_count, buckets) = if is_float {
            layout.check(self.positive_floats.len(), self.negative_floats.len())?;
            let buckets = [&self.positive_floats[..], &self.negative_floats].concat();
            (self.float_zero_count, buckets)
        } else {
            layout.check(self.positive_deltas.len(), self.negative_deltas.len())?;
            let mut buckets = Vec::with_capacity(layout.positive_len() + layout.negative_len());
            for deltas in [&self.positive_deltas, &self.negative_deltas] {
                let mut count = 0_u64;
                for delta in deltas {
                    count =
                        (count.checked_add_signed(*delta)).ok_or("a bucket's count is negative")?;
                    buckets.push(count);
                }
            }
            (self.zero_count, buckets)
        };
        Ok(Histogram {
            is_float,
            count: self.float_count.or(self.count).unwrap_or(0),
            zero_count: zero_count.unwrap_or(0),
            sum_bits: self.sum_bits,
            buckets,
            layout: Arc::new(layout),
            reset_hint: ResetHint::of_code(self.reset_hint)?,
        })
    }
}
