//! The values that go into a statement, and those that come out.

use std::sync::Arc;

use rusqlite::types::ValueRef;

use crate::Error;

pub(crate) trait Param {
    fn value(&self) -> ValueRef<'_>;
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$(&$value as &dyn $crate::sql::Param),*] };
}
pub(crate) use values;

macro_rules! params {
    ($($kind:ty => $form:expr),*) => {
        $(impl Param for $kind {
            fn value(&self) -> ValueRef<'_> {
                let form: fn(&$kind) -> ValueRef<'_> = $form;
                form(self)
            }
        })*
    };
}

params! {
    i64 => |number| ValueRef::Integer(*number),
    u32 => |number| ValueRef::Integer((*number).into()),
    bool => |flag| ValueRef::Integer((*flag).into()),
    str => |text| ValueRef::Text(text.as_bytes()),
    String => |text| ValueRef::Text(text.as_bytes()),
    Arc<str> => |text| ValueRef::Text(text.as_bytes()),
    [u8] => |bytes| ValueRef::Blob(bytes),
    [u8; 32] => |bytes| ValueRef::Blob(bytes),
    Vec<u8> => |bytes| ValueRef::Blob(bytes)
}

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> ValueRef<'_> {
        (**self).value()
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::value)
    }
}

pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a [ValueRef<'a>]),
}

impl Row<'_> {
    pub fn get<T: Cell>(&self, at: usize) -> Result<T, Error> {
        T::of(self.cell(at)).ok_or_else(|| Error::Damaged("a stored value is not of its column's type".to_owned()))
    }

    /// Those of a text or a blob, and none for anything else.
    pub fn bytes(&self, at: usize) -> &[u8] {
        self.cell(at).as_bytes().unwrap_or_default()
    }

    fn cell(&self, at: usize) -> ValueRef<'_> {
        match self {
            Self::Sqlite(row) => row.get_ref(at).ok(),
            Self::Postgres(cells) => cells.get(at).copied(),
        }
        .unwrap_or(ValueRef::Null)
    }
}

pub(crate) trait Cell: Sized {
    fn of(value: ValueRef<'_>) -> Option<Self>;
}

impl Cell for i64 {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        value.as_i64().ok()
    }
}

impl Cell for bool {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        value.as_i64().ok().map(|number| number != 0)
    }
}

impl Cell for String {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        value.as_str().ok().map(str::to_owned)
    }
}

impl Cell for Vec<u8> {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        value.as_blob().ok().map(<[u8]>::to_vec)
    }
}

impl<T: Cell> Cell for Option<T> {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        if value == ValueRef::Null { Some(None) } else { T::of(value).map(Some) }
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row<'_>) -> Result<Self, Error>;
}

impl FromRow for () {
    fn from_row(_: &Row<'_>) -> Result<Self, Error> {
        Ok(())
    }
}

impl<T: Cell> FromRow for T {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        row.get(0)
    }
}

impl<A: Cell, B: Cell> FromRow for (A, B) {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        Ok((row.get(0)?, row.get(1)?))
    }
}

impl<A: Cell, B: Cell, C: Cell> FromRow for (A, B, C) {
    fn from_row(row: &Row<'_>) -> Result<Self, Error> {
        Ok((row.get(0)?, row.get(1)?, row.get(2)?))
    }
}
