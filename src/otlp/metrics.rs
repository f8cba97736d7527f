//! Data points as samples. Histograms and summaries become the series that Prometheus gives them.

use super::model::{self, Metric, MetricKind, Point};
use super::records::{Attribute, Fallback, Records, START, TEMPORALITY, instant};
use super::value::Number;
use crate::model::{float_text, names};
use crate::source::cells::{CellType, Fault, shown};
use crate::source::tags::Tag;
use crate::source::text::rows::ParsedExemplar;

const TEMPORALITIES: [&str; 3] = ["unspecified", "delta", "cumulative"];
const NO_RECORDED_VALUE: u32 = 1;
/// The NaN with which Prometheus marks the end of a series.
const STALE: u64 = 0x7ff0_0000_0000_0002;

/// A sample's value, as it was sent.
#[derive(Clone, Copy)]
enum Measured {
    Double(f64),
    Integer(i128),
}

fn number(double: Option<Number<f64>>, integer: Option<Number<i64>>) -> Option<Measured> {
    let integer = integer.map(|integer| Measured::Integer(integer.0.into()));
    double.map(|double| Measured::Double(double.0)).or(integer)
}

fn exemplar(given: &model::Exemplar) -> Result<ParsedExemplar, Fault> {
    let ids = [("trace_id", &given.trace_id), ("span_id", &given.span_id)];
    let ids = ids
        .into_iter()
        .filter(|(_, id)| !id.is_empty())
        .map(|(key, id)| (key.to_owned(), id.hex().into_owned()));
    let attributes = given
        .filtered_attributes
        .iter()
        .filter_map(|pair| Some((pair.key.0.to_string(), pair.value.text()?.into_owned())));
    Ok(ParsedExemplar {
        labels: ids.chain(attributes).collect(),
        value: (given.as_double.map(|double| double.0))
            .or(given.as_int.map(|integer| integer.0 as f64))
            .unwrap_or_default(),
        nanos: instant(given.time_unix_nano)?,
    })
}

/// Each bucket's upper bound and own count, in rising order.
fn explicit_buckets(point: &Point) -> Result<Vec<(f64, u64)>, Fault> {
    let (counts, bounds) = (&point.bucket_counts, &point.explicit_bounds);
    if !counts.is_empty() && counts.len() != bounds.len() + 1 {
        return Err(format!(
            "a histogram has {} buckets for {} bounds",
            counts.len(),
            bounds.len()
        )
        .into());
    }
    Ok(bounds
        .iter()
        .map(|bound| bound.0)
        .chain([f64::INFINITY])
        .zip(counts.iter().map(|count| count.0))
        .collect())
}

/// Bucket `i` spans the magnitudes from `base^i` to `base^(i + 1)`. An empty bucket ahead of each
/// side records where that side begins.
fn exponential_buckets(point: &Point) -> Vec<(f64, u64)> {
    let edge = |index: i64| (index as f64 * (-f64::from(point.scale.0)).exp2()).exp2();
    let side = |buckets: &model::ExponentialBuckets| {
        (i64::from(buckets.offset.0)..)
            .zip(buckets.bucket_counts.iter().map(|count| count.0))
            .collect::<Vec<_>>()
    };
    let (negative, positive, zero) = (
        side(&point.negative),
        side(&point.positive),
        point.zero_threshold.0,
    );
    let mut buckets: Vec<_> = negative
        .last()
        .map(|(index, _)| (-edge(index + 1), 0))
        .into_iter()
        .collect();
    buckets.extend(
        negative
            .iter()
            .rev()
            .map(|&(index, count)| (-edge(index), count)),
    );
    buckets.push((zero, point.zero_count.0));
    buckets.extend(
        positive
            .first()
            .map(|(index, _)| (edge(*index), 0))
            .filter(|(bound, _)| *bound > zero),
    );
    buckets.extend(
        positive
            .iter()
            .map(|&(index, count)| (edge(index + 1), count)),
    );
    buckets
}

/// One data point on its way into rows.
struct PointSamples<'a> {
    records: &'a mut Records,
    name: &'a str,
    /// The metric's name with each ending that it has had so far.
    series_names: &'a mut Vec<(&'static str, Tag)>,
    point: &'a Point<'a>,
    tags: &'a [Attribute],
    exemplars: Vec<ParsedExemplar>,
}

impl PointSamples<'_> {
    /// Adds a sample, with the exemplars that are left and `belong` to it. A row has room for one
    /// exemplar, so each further one gets a row without a value.
    fn add(
        &mut self,
        ending: &'static str,
        label: Option<(&str, f64)>,
        value: Measured,
        belongs: impl Fn(f64) -> bool,
    ) -> Result<(), Fault> {
        let records = &mut *self.records;
        records.open_set(self.tags)?;
        let known = self.series_names.iter().find(|(own, _)| *own == ending);
        let name = known.map(|(_, name)| *name).unwrap_or_else(|| {
            let name = records.tag(names::METRIC_NAME, &[self.name, ending].concat());
            self.series_names.push((ending, name));
            name
        });
        records.rows.tags.put(name);
        if let Some((key, bound)) = label {
            let tag = records.tag(key, &float_text(bound));
            if !records.rows.tags.put(tag) {
                return Err(format!(
                    "{} has an attribute {key:?}, which its buckets or quantiles need",
                    shown(self.name)
                )
                .into());
            }
        }
        let set = records.rows.tags.end_set();
        let column = records.rows.column(names::VALUE, CellType::Value);
        match value {
            _ if self.point.flags.0 & NO_RECORDED_VALUE != 0 => {
                records.rows.set(column, STALE as i64)
            }
            Measured::Double(double) => records.rows.set(column, double.to_bits() as i64),
            Measured::Integer(integer) => records.rows.set_rounded(column, integer),
        }
        let mut exemplars = self
            .exemplars
            .extract_if(.., |exemplar| belongs(exemplar.value))
            .peekable();
        loop {
            records.time(names::TIMESTAMP, self.point.time_unix_nano)?;
            records.time(START, self.point.start_time_unix_nano)?;
            exemplars
                .next()
                .into_iter()
                .for_each(|exemplar| records.rows.set_exemplar(exemplar));
            records.rows.end_row(set);
            if exemplars.peek().is_none() {
                return Ok(());
            }
        }
    }

    fn distribution(&mut self, buckets: Option<Vec<(f64, u64)>>) -> Result<(), Fault> {
        let (point, mut total) = (self.point, 0);
        let count = Measured::Integer(point.count.0.into());
        for &(bound, own) in buckets
            .iter()
            .flatten()
            .filter(|(bound, _)| *bound != f64::INFINITY)
        {
            total += i128::from(own);
            self.add(
                "_bucket",
                Some(("le", bound)),
                Measured::Integer(total),
                |value| value <= bound,
            )?;
        }
        if buckets.is_some() {
            self.add("_bucket", Some(("le", f64::INFINITY)), count, |_| true)?;
        }
        for quantile in &point.quantile_values {
            self.add(
                "",
                Some(("quantile", quantile.quantile.0)),
                Measured::Double(quantile.value.0),
                |_| false,
            )?;
        }
        // A summary's sum is no optional field, so zero is left unwritten.
        let sum = point.sum.or(buckets.is_none().then(Number::default));
        self.add("_count", None, count, |_| true)?;
        for (ending, value) in [("_sum", sum), ("_min", point.min), ("_max", point.max)] {
            value.map_or(Ok(()), |value| {
                self.add(ending, None, Measured::Double(value.0), |_| true)
            })?;
        }
        Ok(())
    }
}

impl Records {
    pub(super) fn metric(&mut self, metric: &Metric) -> Result<(), Fault> {
        let (name, points) = (&*metric.name.0, &metric.data);
        let kind = match metric.kind {
            MetricKind::Unknown => {
                return Err(format!(
                    "the metric {} is no gauge, sum, histogram, exponentialHistogram or summary",
                    shown(name)
                )
                .into());
            }
            _ if points.data_points.is_empty() => return Ok(()),
            _ if name.is_empty() => return Err("a metric has no name".into()),
            MetricKind::Empty | MetricKind::Gauge => "gauge",
            MetricKind::Sum => "sum",
            MetricKind::Histogram => "histogram",
            MetricKind::ExponentialHistogram => "exponential_histogram",
            MetricKind::Summary => "summary",
        };
        let is_delta = points.aggregation_temporality.name(&TEMPORALITIES) == "delta";
        let declared = [
            (names::METRIC_TYPE, kind),
            (names::METRIC_UNIT, &metric.unit.0),
            (TEMPORALITY, if is_delta { "delta" } else { "" }),
        ];
        let mut tags: Vec<_> = declared
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(column, text)| self.attribute(column, text, Fallback::Prefix("metric.")))
            .collect();
        let (declared, mut series_names) = (tags.len(), Vec::new());
        for point in &points.data_points {
            tags.truncate(declared);
            self.add_point_attributes(&point.attributes, &mut tags)?;
            let exemplars = point.exemplars.iter().map(exemplar);
            let mut samples = PointSamples {
                records: self,
                name,
                series_names: &mut series_names,
                point,
                tags: &tags,
                exemplars: exemplars.collect::<Result<_, _>>()?,
            };
            match metric.kind {
                MetricKind::Histogram => samples.distribution(Some(explicit_buckets(point)?))?,
                MetricKind::ExponentialHistogram => {
                    samples.distribution(Some(exponential_buckets(point)))?;
                }
                MetricKind::Summary => samples.distribution(None)?,
                _ => {
                    let is_stale = point.flags.0 & NO_RECORDED_VALUE != 0;
                    let value = number(point.as_double, point.as_int)
                        .or(is_stale.then_some(Measured::Double(0.0)))
                        .ok_or_else(|| format!("a point of {} has no value", shown(name)))?;
                    samples.add("", None, value, |_| true)?;
                }
            }
        }
        Ok(())
    }
}
