//! Files, object stores and HTTP, with the one retry layer.
