//! Reading a Python argument into any Rust type that derives `Deserialize`.
//!
//! A struct is read from a dict or a dataclass, in which None means "not given". A field whose serde
//! name begins with `_` is the core's own, and cannot be given. `sortsplit._values.plain` turns
//! other objects, such as a `timedelta`, into text, numbers, lists and dicts.

use std::fmt::{self, Display};

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use crate::Error;

/// No message shows the value of an argument of these names, as it may hold a credential.
const SECRET: [&str; 7] = [
    "basic_auth",
    "bearer_token",
    "headers",
    "location",
    "metastore",
    "storage_options",
    "url",
];

/// A parameter of a binding that holds several options. A wrong one raises an `ArgumentError`.
pub struct Given<T>(pub T);

impl<'py, T: DeserializeOwned> FromPyObject<'_, 'py> for Given<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        argument("options", &value).map(Self)
    }
}

/// Reads one argument, which an error calls `name`.
pub fn argument<T: DeserializeOwned>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    read(std::marker::PhantomData, value).map_err(|mistake| match mistake.of(name, value) {
        Mistake::Raised(error) => error,
        mistake => Error::Argument(mistake.to_string()).into(),
    })
}

fn read<'de, S: DeserializeSeed<'de>>(seed: S, value: &Bound<'_, PyAny>) -> Reading<S::Value> {
    let is_plain = value.is_none()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyDict>();
    seed.deserialize(Plain(match is_plain {
        true => value.clone(),
        false => (value.py().import("sortsplit._values")?).call_method1("plain", (value,))?,
    }))
}

type Reading<T> = Result<T, Mistake>;

#[derive(Debug)]
enum Mistake {
    /// What is wrong and the way out, while the argument's name is still to be added.
    Unnamed(String),
    /// A whole message.
    Named(String),
    /// Python code that was called for the value failed.
    Raised(PyErr),
}

impl Mistake {
    fn give(expected: impl Display) -> Self {
        Self::Unnamed(format!("cannot be used; give {expected}"))
    }

    fn of(self, name: &str, value: &Bound<'_, PyAny>) -> Self {
        let Self::Unnamed(problem) = self else {
            return self;
        };
        if SECRET.contains(&name) {
            return Self::Named(format!("{name} {problem}"));
        }
        // The value is shortened, since it may be a whole table.
        let reprlib = value.py().import("reprlib");
        match reprlib.and_then(|reprlib| reprlib.call_method1("repr", (value,))) {
            Ok(shown) => Self::Named(format!("{name}={shown} {problem}")),
            Err(error) => error.into(),
        }
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(text) | Self::Named(text) => f.write_str(text),
            Self::Raised(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Mistake {}

impl From<PyErr> for Mistake {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

impl de::Error for Mistake {
    fn custom<T: Display>(cause: T) -> Self {
        Self::Unnamed(format!("cannot be used: {cause}"))
    }

    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::give(expected)
    }

    fn invalid_value(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::give(expected)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Named(format!("{name} is missing or None; give a value"))
    }

    fn unknown_variant(_: &str, known: &'static [&'static str]) -> Self {
        Self::Unnamed(format!("is unknown; use one of {}", known.join(", ")))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        let offered = known.iter().filter(|known| !known.starts_with('_'));
        let offered: Vec<&str> = offered.copied().collect();
        let is_close = |known: &&&str| strsim::normalized_damerau_levenshtein(name, known) > 0.6;
        Self::Named(match offered.iter().find(is_close) {
            Some(close) => format!("there is no option {name}=; did you mean {close}=?"),
            None => format!("there is no option {name}=; use {}", offered.join(", ")),
        })
    }
}

/// A value in plain form, as serde reads it.
struct Plain<'py>(Bound<'py, PyAny>);

impl<'py> Plain<'py> {
    fn entries(&self, expected: &str) -> Reading<Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
        let dict = self.0.cast::<PyDict>();
        Ok(dict
            .map_err(|_| Mistake::give(format_args!("a {expected}")))?
            .iter()
            .collect())
    }
}

impl<'de> de::Deserializer<'de> for Plain<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        let value = &self.0;
        if let Ok(text) = value.cast::<PyString>() {
            visitor.visit_str(
                &text
                    .to_cow()
                    .map_err(|_| Mistake::give("text in Unicode"))?,
            )
        } else if value.is_instance_of::<PyBool>() {
            self.deserialize_bool(visitor)
        } else if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() {
            match (value.extract(), value.extract()) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                // A double would round a longer integer, such as a UUID that is a batch's id.
                _ if value.is_instance_of::<PyInt>() => visitor.visit_str(&value.to_string()),
                (_, number) => visitor.visit_f64(number?),
            }
        } else if value.is_instance_of::<PyList>() {
            self.deserialize_seq(visitor)
        } else if value.is_instance_of::<PyDict>() {
            self.deserialize_map(visitor)
        } else {
            Err(Mistake::give(&visitor as &dyn de::Expected))
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        visitor.visit_bool(self.0.is_truthy()?)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        let wrong = |_| Mistake::give("a small integer");
        visitor.visit_i32(self.0.extract().map_err(wrong)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        let wrong = |_| Mistake::give("an integer that is neither negative nor huge");
        visitor.visit_u64(self.0.extract().map_err(wrong)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        match self.0.is_none() {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    /// A lone string is a list of one name, and not of its letters.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        let items = match self.0.cast::<PyList>() {
            Ok(list) => list.iter().collect(),
            Err(_) if self.0.is_instance_of::<PyString>() => vec![self.0],
            Err(_) => return Err(Mistake::give("a list")),
        };
        visitor.visit_seq(Items(items.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Reading<V::Value> {
        visitor.visit_map(DictEntries {
            left: self.entries("dict")?.into_iter(),
            current: None,
            are_options: false,
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        class: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Reading<V::Value> {
        let mut entries = self.entries(class)?;
        for name in entries.iter().map(|(name, _)| name.to_string()) {
            if name.starts_with('_') || !fields.contains(&name.as_str()) {
                return Err(de::Error::unknown_field(&name, fields));
            }
        }
        entries.retain(|(_, value)| !value.is_none());
        visitor.visit_map(DictEntries {
            left: entries.into_iter(),
            current: None,
            are_options: true,
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Reading<V::Value> {
        visitor.visit_enum(self.0.to_string().into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

struct Items<'py>(std::vec::IntoIter<Bound<'py, PyAny>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Reading<Option<S::Value>> {
        self.0.next().map(|item| read(seed, &item)).transpose()
    }
}

struct DictEntries<'py> {
    left: std::vec::IntoIter<(Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    current: Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    /// Whether the keys are names of options, rather than part of one option's value.
    are_options: bool,
}

impl<'de> de::MapAccess<'de> for DictEntries<'_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Reading<Option<S::Value>> {
        self.current = self.left.next();
        let key = self.current.as_ref().map(|(key, _)| read(seed, key));
        key.transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Reading<S::Value> {
        let (key, value) = self.current.take().expect("serde reads a key first");
        read(seed, &value).map_err(|mistake| match self.are_options {
            true => mistake.of(&key.to_string(), &value),
            false => mistake,
        })
    }
}
