//! The columns of an index. A column's role is pinned at first sight, and its type only widens.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::field_form;
use crate::core::time::{Time, TimeUnit};
use crate::core::types;
use crate::model::{LabelType, Roles, SortSchema, SortSpec, fit, names, time, widen, with_types};
use crate::split::SplitMetadata;
use crate::split::read::{ParquetFile, Query};
use crate::{Error, Job, Result, Table};

/// A column of an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name and type, as splits store it.
    #[serde(flatten, with = "field_form")]
    pub field: FieldRef,
    /// Whether it identifies a series.
    pub tag: bool,
    /// Whether it has only held nulls. No split stores it then, so its type and role are open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_nulls: bool,
    /// Whether it is a map key that took one of the limited places.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub common_key: bool,
    /// Whether it came after the places ran out, so that older splits may hold it in a map.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub also_in_maps: bool,
    /// Its type at first sight, as Arrow prints it, if splits hold it in several types.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_type: Option<String>,
    /// Whether it counts nanoseconds, and yet has only held whole microseconds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_micros: bool,
}

impl Column {
    pub(in crate::index) fn new(field: &Field, tag: bool) -> Self {
        Self {
            field: types::stored_field(&field.clone().with_nullable(true)),
            tag,
            only_nulls: false,
            common_key: false,
            also_in_maps: false,
            first_type: None,
            whole_micros: false,
        }
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// Whether it may hold a timestamp with digits past the microsecond.
    pub(in crate::index) fn may_have_nanos(&self) -> bool {
        self.counts_nanos() && !self.whole_micros
    }

    pub(in crate::index) fn counts_nanos(&self) -> bool {
        let nanos = TimeUnit::Nanosecond.into();
        matches!(self.field.data_type(), DataType::Timestamp(unit, _) if *unit == nanos)
    }

    /// Makes it hold values of the type `other` too. A sample's value is always a double.
    pub(in crate::index) fn widen_for(&mut self, other: &DataType) -> Result<()> {
        let own = self.field.data_type();
        if own == other {
            return Ok(());
        }
        let is_sample = self.name() == names::VALUE && [own, other].contains(&&DataType::Float64);
        let wider = widen(own, other).filter(|_| !is_sample);
        let wider = wider.ok_or_else(|| type_conflict(&self.field, other))?;
        self.first_type.get_or_insert_with(|| own.to_string());
        if wider != *own {
            self.field = types::stored_field(&Field::new(self.name(), wider, true));
        }
        Ok(())
    }
}

/// The time column of an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeColumn {
    /// Its name.
    pub name: String,
    /// The unit of its stored ticks.
    pub unit: TimeUnit,
}

/// The columns of an index, or of some of its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// In the order of first sight.
    pub columns: Vec<Column>,
    /// Which of them holds the time.
    pub time: Option<TimeColumn>,
    /// Whether a key has stayed in its map for want of a place. From then on all new ones do.
    pub keys_overflowed: bool,
}

impl Columns {
    /// Looks a column up.
    pub fn get(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name() == name)
    }

    /// The one schema that all splits fit.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| column.field.clone());
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// The columns that splits store, by name.
    pub(in crate::index) fn pinned(&self) -> HashMap<&str, &Column> {
        let pinned = self.columns.iter().filter(|column| !column.only_nulls);
        pinned.map(|column| (column.name(), column)).collect()
    }

    pub(in crate::index) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.columns.retain(|column| keep(column.name()));
    }

    /// Adds what `other` pins, widens where the two differ, and fails where they cannot agree.
    pub(in crate::index) fn absorb(&mut self, other: &Self) -> Result<()> {
        match (&self.time, &other.time) {
            (Some(ours), Some(theirs))
                if ours.name != theirs.name || (ours != theirs && self.has_integer_times()) =>
            {
                return Err(Error::Data(format!(
                    "the index keeps time in \"{}\" ({}), and these rows in \"{}\" ({})",
                    ours.name,
                    ours.unit.name(),
                    theirs.name,
                    theirs.unit.name()
                )));
            }
            (None, theirs) => self.time.clone_from(theirs),
            _ => {}
        }
        self.keys_overflowed |= other.keys_overflowed;
        let positions: HashMap<_, _> = self.columns.iter().map(Column::name).zip(0..).collect();
        let positions: Vec<Option<usize>> = other
            .columns
            .iter()
            .map(|column| positions.get(column.name()).copied())
            .collect();
        for (theirs, position) in other.columns.iter().zip(positions) {
            match position.map(|position| &mut self.columns[position]) {
                None => self.columns.push(theirs.clone()),
                Some(_) if theirs.only_nulls => {}
                Some(ours) if ours.only_nulls => *ours = theirs.clone(),
                Some(ours) if ours.tag != theirs.tag => {
                    return Err(Error::Data(format!(
                        "column \"{}\" is a tag in only one of the index and these rows; give both \
                         the same tags=",
                        ours.name()
                    )));
                }
                Some(ours) => {
                    ours.first_type = ours.first_type.take().or(theirs.first_type.clone());
                    let has_nanos = ours.may_have_nanos() || theirs.may_have_nanos();
                    ours.widen_for(theirs.field.data_type())?;
                    ours.whole_micros = ours.counts_nanos() && !has_nanos;
                }
            }
        }
        if let Some(time) = &mut self.time
            && let Some(column) = self
                .columns
                .iter()
                .find(|column| column.name() == time.name)
        {
            time.unit = time::unit_of(&column.field, Some(time.unit), None).unwrap_or(time.unit);
        }
        Ok(())
    }

    /// Adds the columns of a split that a delete or a rewrite has since taken from its index.
    pub(in crate::index) fn add_forgotten(&mut self, file: &ParquetFile) -> Result<()> {
        let (split, schema) = (file.split_metadata()?, file.schema());
        let time = split.time.as_ref();
        let position = time.and_then(|time| schema.index_of(&time.column).ok());
        let tags = Roles::of(&schema, position, split.tags.as_deref())?.tags();
        for (at, field) in schema.fields().iter().enumerate() {
            let is_derived = split.layout.derived_column() == Some(field.name().as_str());
            if self.get(field.name()).is_none() && !is_derived {
                self.columns.push(Column::new(field, tags.contains(&at)));
            }
        }
        self.time = self.time.take().or_else(|| {
            Some(TimeColumn {
                name: time?.column.clone(),
                unit: time?.unit?,
            })
        });
        Ok(())
    }

    /// Whether the times are bare integers. Their unit then cannot change, as their values would.
    fn has_integer_times(&self) -> bool {
        let column = self.time.as_ref().and_then(|time| self.get(&time.name));
        column.is_some_and(|column| column.field.data_type().is_integer())
    }

    /// Whether a column holds labels.
    pub(in crate::index) fn holds_labels(&self, name: &str) -> bool {
        name == names::METRIC_NAME || self.get(name).is_some_and(|column| column.tag)
    }

    /// The columns that splits hold in several types, under the widest.
    pub(in crate::index) fn widened_fields(&self) -> Vec<FieldRef> {
        let widened = self
            .columns
            .iter()
            .filter(|column| column.first_type.is_some());
        widened.map(|column| column.field.clone()).collect()
    }

    /// The types of those sort columns of a split that have since become text, where 10 comes
    /// before 9. Such a split can be merged only with others like it.
    pub(in crate::index) fn keys_in_another_order(
        &self,
        split: &SplitMetadata,
    ) -> BTreeMap<String, String> {
        let keys = &split.slot_columns[..split
            .sort_schema
            .sort_columns()
            .len()
            .min(split.slot_columns.len())];
        let is_text_now = |name: &str| {
            self.get(name).is_some_and(|now| {
                now.first_type.is_some() && types::is_string(now.field.data_type())
            })
        };
        let stored = split.columns.iter().filter(|stored| {
            keys.iter().flatten().any(|key| *key == stored.name)
                && LabelType::of_name(&stored.data_type) != LabelType::Text
                && is_text_now(&stored.name)
        });
        stored
            .map(|stored| (stored.name.clone(), stored.data_type.clone()))
            .collect()
    }

    /// Rows of a split under the types that the index has now.
    pub(in crate::index) fn widened(&self, table: Table) -> Result<Table> {
        let schema = with_types(&table.schema, &self.widened_fields());
        let batches = table.batches.iter().map(|batch| fit(batch, &schema));
        Ok(Table::new(schema.clone(), batches.collect::<Result<_>>()?))
    }

    /// `query` as every split of the index must read it, whatever columns and types that split has.
    /// It refuses a query that cannot apply, and warns of likely mistakes.
    pub(in crate::index) fn bind(&self, query: &Query, job: &Job) -> Result<Query> {
        if self.columns.is_empty() {
            return Ok(query.clone());
        }
        if query.has_time_range() && self.time.is_none() {
            return Err(Error::Argument(
                "start and end need a time column, and this index has none; create it with \
                 time_column="
                    .into(),
            ));
        }
        let stored = || self.columns.iter().filter(|column| !column.only_nulls);
        let labels =
            stored().filter(|column| column.tag || types::is_string(column.field.data_type()));
        let labels: Vec<_> = labels.map(Column::name).collect();
        let instant = |time: Option<Time>| Some(Time::Nanos(time?.nanos(self.time.as_ref()?.unit)));
        let bound = Query {
            selector: query.selector.knowing(labels.into_iter()),
            start: instant(query.start),
            end: instant(query.end),
        };
        let fields: Vec<_> = stored().map(|column| column.field.clone()).collect();
        bound.warn_of_mistakes_in_index(&Schema::new(fields), job)?;
        Ok(bound)
    }

    /// What sorts a table of these columns by `schema`, with their pinned roles.
    pub(in crate::index) fn spec(&self, schema: &SortSchema, table: &Schema) -> SortSpec {
        let pinned = self.pinned();
        let is_tag = |at: &usize| {
            pinned
                .get(table.field(*at).name().as_str())
                .is_some_and(|c| c.tag)
        };
        let tags: Vec<_> = (0..table.fields().len()).filter(is_tag).collect();
        let time = self
            .time
            .as_ref()
            .and_then(|time| Some((time, table.index_of(&time.name).ok()?)));
        let by_default = Roles::of(table, time.map(|(_, at)| at), None);
        let is_default = by_default.is_ok_and(|roles| roles.tags() == tags);
        SortSpec {
            schema: schema.clone(),
            time_column: time.map(|(time, _)| time.name.clone()),
            time_unit: time.map(|(time, _)| time.unit),
            tags: (!is_default).then(|| {
                tags.iter()
                    .map(|at| table.field(*at).name().clone())
                    .collect()
            }),
        }
    }
}

pub(in crate::index) fn type_conflict(pinned: &Field, found: &DataType) -> Error {
    Error::Data(format!(
        "column \"{}\" is {} in the index, and {} in these rows; cast or rename it",
        pinned.name(),
        pinned.data_type(),
        types::value_type(found)
    ))
}
