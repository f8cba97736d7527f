//! The calls of Prometheus's HTTP API that need no PromQL engine.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use http::StatusCode;
use serde_json::{Value, json};

use super::answer::{Answers, Out};
use super::expression::selectors_in;
use super::limits::{Matchers, check_request_bytes, check_selectors};
use crate::core::time::{Time, TimeUnit, epoch_nanos};
use crate::index::{Index, SelectOptions};
use crate::model::selector::Selector;
use crate::model::{Exemplar, Labels, float_text};
use crate::serve::body::{Body, Encoding};
use crate::split::read::Query;
use crate::{Error, Job, Result};

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
/// Exemplars and label values are held whole, so `max_samples` bounds their memory: an exemplar
/// counts as so many samples, and each sample allows label values so many bytes.
const SAMPLES_PER_EXEMPLAR: usize = 100;
const VALUE_BYTES_PER_SAMPLE: usize = 2;
/// How Prometheus's clients spell the ends of time.
const NO_BOUND: [&str; 3] = [
    "",
    "-292273086-05-16T16:47:06Z",
    "292277025-08-18T07:12:54.999999999Z",
];

#[derive(Clone)]
enum Call {
    Series,
    Labels,
    Values(String),
    Exemplars,
}

type Source = (Index, Answers);

pub(super) fn routes(index: Index, answers: Answers) -> Router {
    let route = |call: Call| -> MethodRouter<Source> {
        let handler = move |State(source), request| respond(source, call, request);
        get(handler.clone()).post(handler)
    };
    let values = |State(source), Path(name): Path<String>, request| {
        respond(
            source,
            Call::Values(unescaped(&name).unwrap_or(name)),
            request,
        )
    };
    Router::new()
        .route("/api/v1/series", route(Call::Series))
        .route("/api/v1/labels", route(Call::Labels))
        .route("/api/v1/query_exemplars", route(Call::Exemplars))
        .route("/api/v1/label/{name}/values", get(values).post(values))
        .with_state((index, answers))
}

/// In a path, clients write `service.name` as `U__service_2e_name`, and `_` as `__`.
fn unescaped(name: &str) -> Option<String> {
    let (mut rest, mut plain) = (name.strip_prefix("U__")?, String::new());
    while let Some((before, escape)) = rest.split_once('_') {
        let (code, after) = escape.split_once('_')?;
        plain.push_str(before);
        plain.push(match code {
            "" => '_',
            _ => char::from_u32(u32::from_str_radix(code, 16).ok()?)?,
        });
        rest = after;
    }
    Some(plain + rest)
}

async fn respond((index, answers): Source, call: Call, request: Request) -> Response {
    let in_url = request.uri().query().unwrap_or_default().to_owned();
    let answer = async {
        let body = Body::read(request, &answers.shared).await?;
        let most = answers.shared.limits.samples as usize;
        let write = move |out: &mut Out, job: &Job| {
            let form = body.decompressed(Encoding::Identity)?;
            check_request_bytes(form.len())?;
            let pairs = [&form[..], in_url.as_bytes()].map(url::form_urlencoded::parse);
            let pairs = pairs
                .into_iter()
                .flatten()
                .map(|(k, v)| (k.into(), v.into()));
            call.answer(&index, &Parameters(pairs.collect()), most, out, job)?;
            Ok(&JSON[..])
        };
        answers.respond(write).await
    };
    match answer.await {
        Ok(response) => response,
        Err(mut refusal) => {
            let kind = match refusal.status {
                StatusCode::SERVICE_UNAVAILABLE => "unavailable",
                // Prometheus's clients look for the error only under its statuses.
                StatusCode::GATEWAY_TIMEOUT => {
                    refusal.status = StatusCode::SERVICE_UNAVAILABLE;
                    "timeout"
                }
                status if status.is_client_error() => "bad_data",
                _ => "internal",
            };
            let error = json!({"status": "error", "errorType": kind, "error": refusal.message});
            refusal.with_body((JSON, error.to_string()))
        }
    }
}

/// Those of the body, and then those of the URL.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn all(&self, name: &str) -> Vec<&str> {
        let named = self.0.iter().filter(|(key, _)| key == name);
        named.map(|(_, value)| value.as_str()).collect()
    }

    fn one(&self, name: &str) -> &str {
        self.all(name).first().copied().unwrap_or_default()
    }

    /// The start of the millisecond that is `shift` after the one named. A number counts seconds.
    fn time(&self, name: &str, shift: i128) -> Result<Option<Time>> {
        let (text, ms) = (self.one(name), TimeUnit::Millisecond.to_nanos(1));
        let nanos = match epoch_nanos(text, TimeUnit::Second) {
            _ if NO_BOUND.contains(&text) => return Ok(None),
            Some(nanos) => nanos,
            None => (Time::parse(text).map_err(|e| e.context(name))?).nanos(TimeUnit::Second),
        };
        Ok(Some(Time::Nanos((nanos.div_euclid(ms) + shift) * ms)))
    }

    /// A query for each selector, or one for all series. Both ends of the time are inclusive.
    fn queries(&self, selectors: &[&str]) -> Result<Vec<Query>> {
        check_selectors(selectors.len())?;
        let all = Query {
            selector: Selector::default(),
            start: self.time("start", 0)?,
            end: self.time("end", 1)?,
        };
        if selectors.is_empty() {
            return Ok(vec![all]);
        }
        let mut matchers = Matchers::default();
        let mut make = |label: &str, op, value: &str| matchers.make(label, op, value);
        let queries = selectors.iter().map(|text| {
            let selector = Selector::parse_with(text, &mut make)?;
            Ok(Query { selector, ..all })
        });
        queries.collect()
    }

    fn limit(&self) -> Result<usize> {
        match self.one("limit") {
            "" | "0" => Ok(usize::MAX),
            text => (text.parse())
                .map_err(|_| Error::Argument(format!("limit {text:?} is no count; 0 gives all"))),
        }
    }
}

type Items<'a> = Box<dyn Iterator<Item = Result<Value>> + 'a>;

impl Call {
    fn answer(
        &self,
        index: &Index,
        given: &Parameters,
        max_samples: usize,
        out: &mut Out,
        job: &Job,
    ) -> Result<()> {
        let selectors = match self {
            Self::Exemplars => selectors_in(given.one("query")),
            _ => given.all("match[]"),
        };
        let (queries, limit) = (given.queries(&selectors)?, given.limit()?);
        let missing = |name| Error::Argument(format!("the parameter {name} is missing"));
        let items = match self {
            Self::Series if selectors.is_empty() => return Err(missing("match[]")),
            Self::Series => series(index, &queries, job),
            Self::Labels => union(&queries, |query| index.label_names(query, job))?,
            Self::Values(name) => {
                let most_bytes = VALUE_BYTES_PER_SAMPLE * max_samples;
                union(&queries, |query| {
                    index.label_values_within(name, query, most_bytes, job)
                })?
            }
            Self::Exemplars if given.one("query").is_empty() => return Err(missing("query")),
            Self::Exemplars => {
                let most = max_samples.div_ceil(SAMPLES_PER_EXEMPLAR);
                exemplars(index, &queries[..selectors.len()], most, job)?
            }
        };
        out.write_all(br#"{"status":"success","data":["#)?;
        for (position, item) in items.enumerate() {
            if position == limit {
                job.warn("results truncated due to limit");
                break;
            }
            write!(out, "{}{}", if position == 0 { "" } else { "," }, item?)?;
        }
        Ok(match job.take_warnings() {
            none if none.is_empty() => write!(out, "]}}"),
            warnings => write!(out, r#"],"warnings":{}}}"#, json!(warnings)),
        }?)
    }
}

fn object(labels: &Labels) -> Value {
    labels
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect()
}

fn union(
    queries: &[Query],
    find: impl Fn(&Query) -> Result<Vec<String>>,
) -> Result<Items<'static>> {
    let mut all = BTreeSet::new();
    for query in queries {
        all.extend(find(query)?);
    }
    Ok(Box::new(all.into_iter().map(|text| Ok(text.into()))))
}

/// Each series once, with the first query that matches it.
fn series<'a>(index: &'a Index, queries: &'a [Query], job: &'a Job) -> Items<'a> {
    let options = SelectOptions {
        labels_only: true,
        ..SelectOptions::default()
    };
    let of_query = move |(position, query): (usize, &Query)| -> Items<'a> {
        let is_new = move |labels: &Labels| {
            !queries[..position]
                .iter()
                .any(|earlier| earlier.selector.selects(labels))
        };
        match index.stream_series(query, options, job) {
            Ok(stream) => Box::new(stream.filter_map(move |series| {
                let shown =
                    series.map(|series| is_new(&series.labels).then(|| object(&series.labels)));
                shown.transpose()
            })),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    };
    Box::new(queries.iter().enumerate().flat_map(of_query))
}

fn exemplars(
    index: &Index,
    queries: &[Query],
    mut most: usize,
    job: &Job,
) -> Result<Items<'static>> {
    let mut all = BTreeMap::new();
    for query in queries {
        for series in index.exemplars_within(query, most, job)? {
            let count = series.exemplars.len();
            if all.insert(series.labels, series.exemplars).is_none() {
                most = most.saturating_sub(count);
            }
        }
    }
    let shown = |exemplar: &Exemplar| {
        let secs = exemplar.timestamp_nanos.div_euclid(1_000_000) as f64 / 1000.0;
        let value = float_text(exemplar.value);
        json!({"labels": object(&exemplar.labels), "value": value, "timestamp": secs})
    };
    Ok(Box::new(all.into_iter().map(move |(labels, exemplars)| {
        let exemplars: Value = exemplars.iter().map(shown).collect();
        Ok(json!({"seriesLabels": object(&labels), "exemplars": exemplars}))
    })))
}
