//! What each column of a table is.

use arrow::datatypes::{DataType, Field, Schema};

use super::{find_field, names, no_such_column};
use crate::core::types;
use crate::{Error, Result};

/// What a column says about its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The metric's name, which is the label `__name__`.
    Name,
    /// The metric's type. It is part of `timeseries_id`, but no label.
    Type,
    /// When the row happened.
    Time,
    /// The sample's value.
    Sample,
    /// One label.
    Label,
    /// Any number of labels, as a map of strings.
    LabelMap,
    /// Anything else, such as an exemplar or a span's duration.
    Payload,
}

/// The role of each column of one schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roles(Vec<Role>);

impl Roles {
    /// Labels are the string columns and maps and, beside a `value` column, the integers and
    /// booleans; never the time or a reserved name. `tags` replaces that choice.
    pub fn of(table: &Schema, time_column: Option<usize>, tags: Option<&[String]>) -> Result<Self> {
        let given = tags.map(|tags| tags.iter().map(|name| tag_position(table, name)).collect());
        let given: Option<Vec<usize>> = given.transpose()?;
        let has_value = table.fields().find(names::VALUE).is_some();
        let role = |(position, field): (usize, &Field)| {
            let (name, data_type) = (field.name().as_str(), field.data_type());
            let is_label = match &given {
                Some(given) => given.contains(&position) && !names::is_exemplar(name),
                None if names::is_reserved(name) => false,
                None if types::is_string(data_type) || types::is_string_map(data_type) => true,
                None => has_value && types::is_label(data_type),
            };
            match name {
                names::METRIC_NAME => Role::Name,
                names::METRIC_TYPE => Role::Type,
                _ if time_column == Some(position) => Role::Time,
                _ if is_label && types::is_string_map(data_type) => Role::LabelMap,
                _ if is_label => Role::Label,
                names::VALUE if !types::is_string(data_type) => Role::Sample,
                _ => Role::Payload,
            }
        };
        let fields = table.fields().iter().map(AsRef::as_ref);
        Ok(Self(fields.enumerate().map(role).collect()))
    }

    /// The role of the column at `position`.
    pub fn at(&self, position: usize) -> Role {
        self.0[position]
    }

    /// The position of the first column that has `role`.
    pub fn find(&self, role: Role) -> Option<usize> {
        self.0.iter().position(|own| *own == role)
    }

    /// The positions of the columns that have one of `roles`, in table order.
    pub fn having(&self, roles: &[Role]) -> Vec<usize> {
        let positions = 0..self.0.len();
        positions
            .filter(|at| roles.contains(&self.0[*at]))
            .collect()
    }

    /// The labels and their maps, which users call tags.
    pub fn tags(&self) -> Vec<usize> {
        self.having(&[Role::Label, Role::LabelMap])
    }

    /// The columns that tell one series from another: the name and the tags.
    pub fn labels(&self) -> Vec<usize> {
        self.having(&[Role::Name, Role::Label, Role::LabelMap])
    }

    /// The columns that `timeseries_id` is computed from.
    pub fn hashed(&self) -> Vec<usize> {
        self.having(&[Role::Name, Role::Type, Role::Label, Role::LabelMap])
    }
}

fn tag_position(table: &Schema, name: &str) -> Result<usize> {
    let position = find_field(table, name).ok_or_else(|| no_such_column("tags", name, table))?;
    let data_type = table.field(position).data_type();
    if types::is_string_map(data_type) || types::is_label(data_type) || types::is_float(data_type) {
        return Ok(position);
    }
    Err(Error::Argument(format!(
        "tags names \"{name}\", of type {data_type}; a tag is a string, a number, a boolean or a map \
         of strings, so cast it"
    )))
}

/// Whether a column is a map whose keys are labels. An exemplar's labels are not its row's.
pub fn is_label_map(field: &Field) -> bool {
    types::is_string_map(field.data_type()) && !names::is_exemplar(field.name())
}

/// Whether a table holds sketches, as Quickwit stores them, in place of plain values.
pub fn is_sketch(table: &Schema) -> bool {
    let is_list = |name| {
        let found = table.field_with_name(name).map(Field::data_type);
        matches!(found, Ok(DataType::List(_) | DataType::LargeList(_)))
    };
    is_list("keys") && is_list("counts") && table.fields().find(names::VALUE).is_none()
}
