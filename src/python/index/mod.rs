//! Bindings for indexes.

mod appender;
mod dataset;
mod series;

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3_arrow::PySchema;
use serde_json::json;

use appender::PyAppender;
use series::PySeriesSet;

use super::arguments::{Place, Rows};
use super::batches::to_reader;
use super::call::{Call, run};
use super::given::{Given, argument};
use super::metadata::PySplit;
use super::returned::Returned;
use crate::core::time::Seconds;
use crate::fanout::Fanout;
use crate::index::{
    AppendOptions, Collected, Explanation, Index, IndexOptions, SchemaChange, SelectOptions,
    SeriesList,
};
use crate::model::SortSchema;
use crate::split::WriteOptions;
use crate::split::read::Query;
use crate::storage::{Location, StorageOptions};
use crate::{Job, Result};

#[pyclass(name = "Index", module = "sortsplit._core", frozen)]
pub struct PyIndex {
    pub inner: Index,
    /// The metastore's address, for other processes. It may hold a password.
    pub metastore: Option<String>,
    /// The fan-out whose primary this is, if appends and selects go through one.
    pub fanout: Option<Arc<Fanout>>,
}

impl PyIndex {
    fn connect(
        py: Python<'_>,
        place: Given<Place>,
        metastore: Option<String>,
        connect: impl FnOnce(&Location, Option<&str>, &Job) -> Result<Index> + Send,
    ) -> PyResult<Self> {
        let inner = run(py, |job| {
            connect(&place.0.parse()?, metastore.as_deref(), job)
        })?;
        // A worker may have another working folder, so a SQLite file goes by its absolute name.
        let is_url = |address: &str| address.starts_with("postgres") && address.contains("://");
        let metastore = metastore.map(|address| match is_url(&address) {
            true => address,
            false => inner.metastore_name(),
        });
        Ok(Self {
            inner,
            metastore,
            fanout: None,
        })
    }
}

#[pymethods]
impl PyIndex {
    /// The index, and a sentence for each setting that was asked for and that it does not have.
    #[staticmethod]
    fn create(
        py: Python<'_>,
        place: Given<Place>,
        metastore: Option<String>,
        schema: Given<SortSchema>,
        options: Given<IndexOptions>,
        exist_ok: bool,
    ) -> PyResult<(Self, Vec<String>)> {
        let (Given(schema), Given(options), mut differences) = (schema, options, Vec::new());
        let index = Self::connect(py, place, metastore, |location, metastore, job| {
            let settings = options.settings(schema.clone());
            let index = Index::create(location, metastore, settings, exist_ok, job)?;
            if exist_ok {
                differences = options.differences(schema, &index.settings(job)?);
            }
            Ok(index)
        })?;
        Ok((index, differences))
    }

    #[staticmethod]
    fn open(py: Python<'_>, place: Given<Place>, metastore: Option<String>) -> PyResult<Self> {
        Self::connect(py, place, metastore, Index::open)
    }

    #[staticmethod]
    fn open_unchecked(
        py: Python<'_>,
        place: Given<Place>,
        metastore: Option<String>,
    ) -> PyResult<Self> {
        Self::connect(py, place, metastore, Index::open_unchecked)
    }

    #[staticmethod]
    fn rebuild(py: Python<'_>, place: Given<Place>, metastore: Option<String>) -> PyResult<Self> {
        Self::connect(py, place, metastore, Index::rebuild)
    }

    /// What `open` takes to get this index again.
    fn address(&self) -> (Returned<Place>, Option<&str>) {
        let place = Place {
            location: self.location(),
            storage_options: self.inner.location().options().clone(),
        };
        (
            Returned("_arguments.Place", place),
            self.metastore.as_deref(),
        )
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

    fn owing(&self, destinations: Vec<String>, skips_repeats: bool) -> Self {
        Self {
            inner: self.inner.owing(destinations, skips_repeats),
            metastore: self.metastore.clone(),
            fanout: None,
        }
    }

    fn owes(&self) -> (Vec<String>, bool) {
        (self.inner.owed_to().to_vec(), self.inner.skips_repeats())
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.inner.close());
    }

    fn schema(&self, py: Python<'_>) -> PyResult<String> {
        run(py, |job| Ok(self.inner.settings(job)?.schema.to_string()))
    }

    fn window_secs(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        run(py, |job| Ok(self.inner.settings(job)?.window_secs))
    }

    fn options(&self, py: Python<'_>) -> PyResult<Returned<WriteOptions>> {
        let settings = run(py, |job| self.inner.settings(job))?;
        Ok(Returned("_options.WriteOptions", settings.options))
    }

    /// The totals, the settings and the columns, as `Index.describe` gives them.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let snapshot = run(py, |job| self.inner.snapshot(&Query::default(), job))?;
        let (state, splits) = (&snapshot.state, &snapshot.splits);
        let totals = json!({
            "location": self.location(),
            "uid": self.uid(),
            "metastore": self.inner.metastore_name(),
            "last_commit": state.last_commit,
            "num_splits": splits.len(),
            "num_rows": splits.iter().map(|split| split.num_rows).sum::<u64>(),
            "size_bytes": splits.iter().map(|split| split.size_bytes).sum::<u64>(),
        });
        let columns = state.columns.columns.iter().map(|column| {
            let stored = json!(column);
            json!({"name": stored["name"], "type": stored["type"], "tag": stored["tag"]})
        });
        let columns = json!({"time": state.columns.time, "columns": Vec::from_iter(columns)});
        let about = pythonize::pythonize(py, &totals)?;
        for part in [json!(state.settings), columns] {
            about.call_method1("update", (pythonize::pythonize(py, &part)?,))?;
        }
        Ok(about)
    }

    fn set_schema(&self, py: Python<'_>, schema: &str) -> PyResult<()> {
        run(py, |job| {
            self.inner.set_schema(&SortSchema::parse(schema)?, job)
        })
    }

    fn schema_history(&self, py: Python<'_>) -> PyResult<Returned<Vec<SchemaChange>>> {
        let history = run(py, |job| self.inner.schema_history(job))?;
        Ok(Returned("_index_reports.SchemaChange", history))
    }

    fn appender(&self, py: Python<'_>, options: Given<AppendOptions>) -> PyResult<PyAppender> {
        let appender = run(py, |job| self.inner.appender(options.0, job))?;
        Ok(PyAppender::new(appender, self.fanout.clone()))
    }

    fn splits(&self, py: Python<'_>, rows: Given<Rows>) -> PyResult<Vec<PySplit>> {
        let snapshot = run(py, |job| self.inner.snapshot(&rows.0.query()?, job))?;
        Ok(PySplit::list(snapshot.splits))
    }

    /// The index's schema, and what a dataset of these rows needs to know.
    fn plan_dataset<'py>(
        &self,
        py: Python<'py>,
        rows: Given<Rows>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let (schema, plan) = run(py, |job| {
            let snapshot = self.inner.snapshot(&rows.0.query()?, job)?;
            Ok((
                snapshot.state.columns.schema(),
                dataset::plan(&self.inner, &snapshot, job)?,
            ))
        })?;
        Ok((
            PySchema::new(schema).into_pyarrow(py)?,
            pythonize::pythonize(py, &plan)?,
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
        rows: Given<Rows>,
        columns: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let columns: Option<Vec<String>> = argument("columns", columns)?;
        let call = Call::new();
        let scan = call.run(py, |job| {
            self.inner.scan(&rows.0.query()?, columns.as_deref(), job)
        })?;
        to_reader(py, call, scan.schema(), scan)
    }

    fn explain(
        &self,
        py: Python<'_>,
        rows: Given<Rows>,
        columns: &Bound<'_, PyAny>,
    ) -> PyResult<Returned<Explanation>> {
        let columns: Option<Vec<String>> = argument("columns", columns)?;
        run(py, |job| {
            self.inner
                .explain(&rows.0.query()?, columns.as_deref(), job)
                .map(|counts| Returned("_index_reports.Explanation", counts))
        })
    }

    fn select(&self, py: Python<'_>, rows: Given<Rows>) -> PyResult<PySeriesSet> {
        let query = rows.0.query()?;
        let select = |job: &Job| match &self.fanout {
            Some(fanout) => fanout.select(&query, job).and_then(SeriesList::of_set),
            None => (self
                .inner
                .stream_series(&query, SelectOptions::default(), job))
            .and_then(SeriesList::of_stream),
        };
        run(py, select).map(PySeriesSet)
    }

    fn exemplars<'py>(
        &self,
        py: Python<'py>,
        rows: Given<Rows>,
    ) -> PyResult<Vec<series::ExemplarParts<'py>>> {
        let found = run(py, |job| self.inner.exemplars(&rows.0.query()?, job))?;
        found
            .iter()
            .map(|series| series::exemplar_parts(py, series))
            .collect()
    }

    fn label_names(&self, py: Python<'_>, rows: Given<Rows>) -> PyResult<Vec<String>> {
        run(py, |job| self.inner.label_names(&rows.0.query()?, job))
    }

    fn label_values(
        &self,
        py: Python<'_>,
        name: &Bound<'_, PyAny>,
        rows: Given<Rows>,
    ) -> PyResult<Vec<String>> {
        let name: String = argument("name", name)?;
        run(py, |job| {
            self.inner.label_values(&name, &rows.0.query()?, job)
        })
    }

    fn time_range_nanos(&self, py: Python<'_>) -> PyResult<Option<(i128, i128)>> {
        run(py, |job| self.inner.time_range(job))
    }

    fn export(
        &self,
        py: Python<'_>,
        folder: &str,
        storage: Option<Given<StorageOptions>>,
        overwrite: bool,
    ) -> PyResult<Vec<PySplit>> {
        let own = self.inner.location().options();
        let folder = Location::parse(folder, storage.as_ref().map_or(own, |given| &given.0))?;
        run(py, |job| self.inner.export(&folder, overwrite, job)).map(PySplit::list)
    }

    fn gc(&self, py: Python<'_>, grace: &Bound<'_, PyAny>) -> PyResult<Returned<Collected>> {
        let Seconds(grace) = argument("grace", grace)?;
        let done = run(py, |job| self.inner.gc(Duration::from_secs(grace), job))?;
        Ok(Returned("_index_reports.Collected", done))
    }
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyIndex>()?;
    m.add_class::<PyAppender>()?;
    m.add_class::<PySeriesSet>()
}
