//! What `record!` needs to read nulls and to leave out empty fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A value that may be left out when written.
pub trait Blank {
    fn is_blank(&self) -> bool;
}

macro_rules! blank {
    ($([$($generics:tt)*] $type:ty => $test:expr;)*) => {
        $(impl<$($generics)*> Blank for $type {
            fn is_blank(&self) -> bool {
                $test(self)
            }
        })*
    };
}

blank! {
    [T] Option<T> => Option::is_none;
    [T] Vec<T> => Vec::is_empty;
    [T] BTreeMap<String, T> => BTreeMap::is_empty;
    [] String => String::is_empty;
    [] serde_json::Value => serde_json::Value::is_null;
    [] bool => |_| false;
    [] i32 => |_| false;
    [] i64 => |_| false;
    [] crate::policy::Mode => |_| false;
}
