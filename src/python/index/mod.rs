//! Bindings for indexes.

mod appender;
mod series;

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3_arrow::PySchema;
use serde::Deserialize;

use appender::PyAppender;
pub use series::PySeriesSet;

use super::batches::to_reader;
use super::call::{Call, run};
use super::convert::Json;
use crate::index::{
    AppendOptions, Collected, CompactOptions, Compaction, Explanation, Index, SchemaChange,
    Settings, State,
};
use crate::schema::SortSchema;
use crate::schema::time::TimeUnit;
use crate::split::read::{Query, Time};
use crate::split::{SplitMetadata, WriteOptions};
use crate::storage::{Location, StorageOptions};
use crate::{Error, Job, Result};

/// Where an index is. It holds credentials.
#[derive(Deserialize)]
struct Address {
    location: String,
    metastore: Option<String>,
    storage: StorageOptions,
}

/// A query, as `sortsplit._read.query_fields` gives it.
#[derive(Deserialize)]
pub struct Request {
    selector: Option<String>,
    start: Option<String>,
    end: Option<String>,
}

impl Request {
    pub fn query(&self) -> Result<Query> {
        super::read::query(
            self.selector.as_deref(),
            self.start.as_deref(),
            self.end.as_deref(),
        )
    }
}

#[pyclass(name = "Index", module = "sortsplit._core", frozen)]
pub struct PyIndex {
    pub inner: Index,
    /// The metastore's address, for other processes. It may hold a password.
    pub metastore: Option<String>,
}

/// A split whose metadata becomes JSON only if it is looked at, as a listing may have 100,000.
#[pyclass(name = "ListedSplit", module = "sortsplit._core", frozen)]
struct PyListedSplit(Arc<SplitMetadata>);

#[pymethods]
impl PyListedSplit {
    fn json(&self) -> Json<&SplitMetadata> {
        Json(&self.0)
    }
}

fn texts<'a>(splits: impl IntoIterator<Item = &'a SplitMetadata>) -> Result<Vec<String>> {
    let text =
        |split| serde_json::to_string(split).map_err(|error| Error::Internal(error.to_string()));
    splits.into_iter().map(text).collect()
}

impl PyIndex {
    fn connect(
        py: Python<'_>,
        address: Address,
        connect: impl FnOnce(&Location, Option<&str>, &Job) -> Result<Index> + Send,
    ) -> PyResult<Self> {
        let inner = run(py, |job| {
            let location = Location::parse(&address.location, &address.storage)?;
            connect(&location, address.metastore.as_deref(), job)
        })?;
        // A worker may have another working folder, so a SQLite file goes by its absolute name.
        let is_url = |address: &str| address.starts_with("postgres") && address.contains("://");
        let metastore = address.metastore.map(|a| {
            if is_url(&a) {
                a
            } else {
                inner.metastore_name()
            }
        });
        Ok(Self { inner, metastore })
    }
}

#[pymethods]
impl PyIndex {
    #[staticmethod]
    fn create(
        py: Python<'_>,
        address: Json<Address>,
        settings: Json<Settings>,
        exist_ok: bool,
    ) -> PyResult<Self> {
        Self::connect(py, address.0, |location, metastore, job| {
            Index::create(location, metastore, settings.0, exist_ok, job)
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, address: Json<Address>) -> PyResult<Self> {
        Self::connect(py, address.0, Index::open)
    }

    #[staticmethod]
    fn rebuild(py: Python<'_>, address: Json<Address>) -> PyResult<Self> {
        Self::connect(py, address.0, Index::rebuild)
    }

    #[staticmethod]
    fn default_window_secs(options: Json<WriteOptions>) -> u64 {
        Settings::default_window_secs(&options.0)
    }

    /// What `open` takes to get this index again.
    fn address(&self) -> Json<serde_json::Value> {
        let location = self.inner.location();
        Json(serde_json::json!({
            "location": location.to_string(),
            "metastore": self.metastore,
            "storage": location.options(),
        }))
    }

    #[getter]
    fn uid(&self) -> &str {
        self.inner.uid()
    }

    #[getter]
    fn location(&self) -> String {
        self.inner.location().to_string()
    }

    #[getter]
    fn is_local(&self) -> bool {
        self.inner.location().local_path().is_some()
    }

    #[getter]
    fn metastore_name(&self) -> String {
        self.inner.metastore_name()
    }

    fn owing(&self, destinations: Vec<String>, skips_repeats: bool) -> Self {
        Self {
            inner: self.inner.owing(destinations, skips_repeats),
            metastore: self.metastore.clone(),
        }
    }

    fn owes(&self) -> (Vec<String>, bool) {
        (self.inner.owed_to().to_vec(), self.inner.skips_repeats())
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.inner.close());
    }

    fn state(&self, py: Python<'_>) -> PyResult<Json<State>> {
        run(py, |job| self.inner.state(job).map(Json))
    }

    fn set_schema(&self, py: Python<'_>, schema: &str) -> PyResult<()> {
        run(py, |job| {
            self.inner.set_schema(&SortSchema::parse(schema)?, job)
        })
    }

    fn schema_history(&self, py: Python<'_>) -> PyResult<Json<Vec<SchemaChange>>> {
        run(py, |job| self.inner.schema_history(job).map(Json))
    }

    fn appender(
        &self,
        py: Python<'_>,
        batch_id: Option<String>,
        memory_limit_bytes: Option<u64>,
        time_unit: Option<&str>,
    ) -> PyResult<PyAppender> {
        let options = AppendOptions {
            batch_id,
            memory_limit_bytes,
            time_unit: time_unit.map(TimeUnit::parse).transpose()?,
            ..AppendOptions::default()
        };
        run(py, |job| {
            self.inner.appender(options, job).map(PyAppender::new)
        })
    }

    fn splits(&self, py: Python<'_>, request: Json<Request>) -> PyResult<Vec<PyListedSplit>> {
        let snapshot = run(py, |job| self.inner.snapshot(&request.0.query()?, job))?;
        Ok(snapshot.splits.into_iter().map(PyListedSplit).collect())
    }

    /// The index's schema, and the path, size and rows of the splits that may match.
    #[expect(clippy::type_complexity, reason = "a tuple is what Python unpacks")]
    fn files<'py>(
        &self,
        py: Python<'py>,
        request: Json<Request>,
    ) -> PyResult<(Bound<'py, PyAny>, Vec<(String, u64, u64)>)> {
        let snapshot = run(py, |job| self.inner.snapshot(&request.0.query()?, job))?;
        let files = snapshot
            .splits
            .iter()
            .map(|split| (split.path.clone(), split.size_bytes, split.num_rows));
        Ok((
            PySchema::new(snapshot.state.columns.schema()).into_pyarrow(py)?,
            files.collect(),
        ))
    }

    fn read_range<'py>(
        &self,
        py: Python<'py>,
        split_id: &str,
        size_bytes: u64,
        range: (u64, u64),
    ) -> PyResult<Bound<'py, PyBytes>> {
        let location = self.inner.split_location(split_id);
        let bytes = run(py, |job| {
            location.open_sized(size_bytes, job)?.read(range.0..range.1)
        })?;
        Ok(PyBytes::new(py, &bytes))
    }

    fn scan<'py>(
        &self,
        py: Python<'py>,
        request: Json<Request>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let call = Call::new();
        let scan = call.run(py, |job| {
            self.inner
                .scan(&request.0.query()?, columns.as_deref(), job)
        })?;
        to_reader(py, call, scan.schema(), scan)
    }

    fn explain(
        &self,
        py: Python<'_>,
        request: Json<Request>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Json<Explanation>> {
        run(py, |job| {
            self.inner
                .explain(&request.0.query()?, columns.as_deref(), job)
                .map(Json)
        })
    }

    fn select(&self, py: Python<'_>, request: Json<Request>) -> PyResult<PySeriesSet> {
        run(py, |job| {
            self.inner.select(&request.0.query()?, job).map(PySeriesSet)
        })
    }

    fn exemplars<'py>(
        &self,
        py: Python<'py>,
        request: Json<Request>,
    ) -> PyResult<Vec<series::ExemplarParts<'py>>> {
        let found = run(py, |job| self.inner.exemplars(&request.0.query()?, job))?;
        found
            .iter()
            .map(|series| series::exemplar_parts(py, series))
            .collect()
    }

    fn label_names(&self, py: Python<'_>, request: Json<Request>) -> PyResult<Vec<String>> {
        run(py, |job| self.inner.label_names(&request.0.query()?, job))
    }

    fn label_values(
        &self,
        py: Python<'_>,
        name: &str,
        request: Json<Request>,
    ) -> PyResult<Vec<String>> {
        run(py, |job| {
            self.inner.label_values(name, &request.0.query()?, job)
        })
    }

    fn start_time_nanos(&self, py: Python<'_>) -> PyResult<Option<i128>> {
        run(py, |job| self.inner.start_time(job))
    }

    fn export(
        &self,
        py: Python<'_>,
        folder: &str,
        storage: Option<Json<StorageOptions>>,
        overwrite: bool,
    ) -> PyResult<Vec<String>> {
        run(py, |job| {
            let storage = storage
                .as_ref()
                .map_or(self.inner.location().options(), |given| &given.0);
            texts(
                &self
                    .inner
                    .export(&Location::parse(folder, storage)?, overwrite, job)?,
            )
        })
    }

    fn compact(
        &self,
        py: Python<'_>,
        target_split_bytes: Option<u64>,
        full: bool,
    ) -> PyResult<Json<Compaction>> {
        let options = CompactOptions {
            target_split_bytes,
            full,
        };
        run(py, |job| self.inner.compact(options, job).map(Json))
    }

    fn expire(&self, py: Python<'_>, before: &str) -> PyResult<Vec<String>> {
        run(py, |job| {
            texts(&self.inner.expire(Time::parse(before)?, job)?)
        })
    }

    fn gc(&self, py: Python<'_>, grace_secs: u64) -> PyResult<Json<Collected>> {
        run(py, |job| {
            self.inner
                .gc(Duration::from_secs(grace_secs), job)
                .map(Json)
        })
    }
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyIndex>()?;
    m.add_class::<PyAppender>()?;
    m.add_class::<PyListedSplit>()?;
    m.add_class::<PySeriesSet>()
}
