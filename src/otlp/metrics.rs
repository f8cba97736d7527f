//! Data points as samples. Histograms and summaries become the series that Prometheus gives them.

use super::model::{self, JsonNumber, Metric, Point};
use super::records::{Attribute, Fallback, RECORD, Records, START, TEMPORALITY, instant};
use crate::model::{float_text, names};
use crate::source::cells::{CellType, Fault, exact_float, shown};
use crate::source::text::rows::ParsedExemplar;

const TEMPORALITIES: [&str; 3] = ["unspecified", "delta", "cumulative"];
const NO_RECORDED_VALUE: u32 = 1;
/// The NaN with which Prometheus marks the end of a series.
const STALE: u64 = 0x7ff0_0000_0000_0002;

fn number(
    double: Option<JsonNumber<f64>>,
    integer: Option<JsonNumber<i64>>,
) -> Result<Option<f64>, Fault> {
    integer
        .map(|integer| whole(integer.0.into()))
        .transpose()
        .map(|integer| double.map(|double| double.0).or(integer))
}

fn whole(integer: i128) -> Result<f64, Fault> {
    exact_float(integer)
        .map_err(|_| format!("a float64 value cannot hold the integer {integer} exactly").into())
}

fn exemplar(given: &model::Exemplar) -> Result<ParsedExemplar, Fault> {
    let ids = [
        ("trace_id", &given.trace_id.0),
        ("span_id", &given.span_id.0),
    ];
    let ids = ids
        .into_iter()
        .filter(|(_, id)| !id.is_empty())
        .map(|(key, id)| (key.to_owned(), id.to_ascii_lowercase()));
    let attributes = given
        .filtered_attributes
        .iter()
        .filter_map(|pair| Some((pair.key.0.to_string(), pair.value.text()?.into_owned())));
    Ok(ParsedExemplar {
        labels: ids.chain(attributes).collect(),
        value: number(given.as_double, given.as_int)?.unwrap_or_default(),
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
    point: &'a Point<'a>,
    tags: Vec<Attribute>,
    exemplars: Vec<ParsedExemplar>,
}

impl PointSamples<'_> {
    /// Adds a sample, with the exemplars that are left and `belong` to it. A row has room for one
    /// exemplar, so each further one gets a row without a value.
    fn add(
        &mut self,
        ending: &str,
        label: Option<(&str, f64)>,
        value: f64,
        belongs: impl Fn(f64) -> bool,
    ) -> Result<(), Fault> {
        let records = &mut *self.records;
        records.open_set(&self.tags)?;
        records.field(names::METRIC_NAME, &[self.name, ending].concat());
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
        let is_stale = self.point.flags.0 & NO_RECORDED_VALUE != 0;
        records.rows.set(
            column,
            if is_stale { STALE } else { value.to_bits() } as i64,
        );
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
        let count = whole(point.count.0.into())?;
        for &(bound, own) in buckets
            .iter()
            .flatten()
            .filter(|(bound, _)| *bound != f64::INFINITY)
        {
            total += i128::from(own);
            self.add("_bucket", Some(("le", bound)), whole(total)?, |value| {
                value <= bound
            })?;
        }
        if buckets.is_some() {
            self.add("_bucket", Some(("le", f64::INFINITY)), count, |_| true)?;
        }
        for quantile in &point.quantile_values {
            self.add(
                "",
                Some(("quantile", quantile.quantile.0)),
                quantile.value.0,
                |_| false,
            )?;
        }
        // A summary's sum is no optional field, so zero is left unwritten.
        let sum = point.sum.or(buckets.is_none().then(JsonNumber::default));
        for (ending, value) in [
            ("_count", Some(JsonNumber(count))),
            ("_sum", sum),
            ("_min", point.min),
            ("_max", point.max),
        ] {
            value.map_or(Ok(()), |value| self.add(ending, None, value.0, |_| true))?;
        }
        Ok(())
    }
}

impl Records {
    pub(super) fn metric(&mut self, metric: &Metric) -> Result<(), Fault> {
        let kinds = [
            ("gauge", &metric.gauge),
            ("sum", &metric.sum),
            ("histogram", &metric.histogram),
            ("exponential_histogram", &metric.exponential_histogram),
            ("summary", &metric.summary),
        ];
        let name = &*metric.name.0;
        let Some((kind, points)) = kinds
            .into_iter()
            .find_map(|(kind, points)| Some((kind, points.as_ref()?)))
        else {
            return Err(format!(
                "the metric {} is no gauge, sum, histogram, exponentialHistogram or summary",
                shown(name)
            )
            .into());
        };
        if name.is_empty() {
            return Err("a metric has no name".into());
        }
        let delta = points
            .aggregation_temporality
            .name(&TEMPORALITIES)
            .filter(|name| *name == "delta");
        let declared = [
            (names::METRIC_TYPE, kind),
            (names::METRIC_UNIT, &metric.unit.0),
            (TEMPORALITY, delta.unwrap_or_default()),
        ];
        let declared: Vec<_> = declared
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(column, text)| self.attribute(column, text, Fallback::Prefix("metric.")))
            .collect();
        for point in &points.data_points {
            let tags = [declared.clone(), self.attributes(&point.attributes, RECORD)].concat();
            let exemplars = point
                .exemplars
                .iter()
                .map(exemplar)
                .collect::<Result<_, _>>()?;
            let mut samples = PointSamples {
                records: self,
                name,
                point,
                tags,
                exemplars,
            };
            match kind {
                "histogram" => samples.distribution(Some(explicit_buckets(point)?))?,
                "exponential_histogram" => {
                    samples.distribution(Some(exponential_buckets(point)))?
                }
                "summary" => samples.distribution(None)?,
                _ => {
                    let stale = (point.flags.0 & NO_RECORDED_VALUE != 0).then_some(0.0);
                    let value = number(point.as_double, point.as_int)?.or(stale);
                    samples.add(
                        "",
                        None,
                        value.ok_or_else(|| format!("a point of {} has no value", shown(name)))?,
                        |_| true,
                    )?;
                }
            }
        }
        Ok(())
    }
}
