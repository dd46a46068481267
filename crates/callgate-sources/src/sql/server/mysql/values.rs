//! Between MySQL's values and JSON, in both directions.

use mysql_async::consts::ColumnType;
use mysql_async::{Column, Value as Native};
use serde_json::Value;

use crate::Cell;
use crate::rows::EXACT;

const BINARY: u16 = 63;

/// A number that a float would round is sent as text. The server reads that exactly for a numeric column, whereas it
/// would compare a number with a text column as floats.
pub(super) fn parameter(value: &Value) -> Native {
    match (value, value.as_i64()) {
        (Value::Null, _) => Native::NULL,
        (Value::Bool(flag), _) => Native::Int((*flag).into()),
        (Value::String(text), _) => text.into(),
        (_, Some(whole)) if whole.unsigned_abs() <= EXACT => Native::Int(whole),
        _ => value.to_string().into(),
    }
}

pub(super) fn cell<'a>(value: &'a Native, column: &Column) -> Cell<'a> {
    match *value {
        Native::NULL => Cell::Null,
        Native::Int(number) => Cell::Int(number),
        Native::UInt(number) => {
            i64::try_from(number).map_or_else(|_| Cell::Decimal(number.to_string().into()), Cell::Int)
        }
        // Widened bit for bit, 0.1 would gain digits.
        Native::Float(number) => Cell::Float(number.to_string().parse().unwrap_or(number.into())),
        Native::Double(number) => Cell::Float(number),
        Native::Date(year, month, day, hour, minute, second, micros) => {
            let (date, time) = (format!("{year:04}-{month:02}-{day:02}"), clock(hour.into(), minute, second, micros));
            Cell::Text(
                match column.column_type() {
                    ColumnType::MYSQL_TYPE_DATE | ColumnType::MYSQL_TYPE_NEWDATE => date,
                    _ if month == 0 || day == 0 => format!("{date} {time}"),
                    ColumnType::MYSQL_TYPE_TIMESTAMP => format!("{date}T{time}Z"),
                    _ => format!("{date}T{time}"),
                }
                .into(),
            )
        }
        Native::Time(is_negative, days, hours, minute, second, micros) => {
            let time = clock(u64::from(days) * 24 + u64::from(hours), minute, second, micros);
            Cell::Text(if is_negative { format!("-{time}") } else { time }.into())
        }
        Native::Bytes(ref bytes) => match (column.column_type(), str::from_utf8(bytes)) {
            (ColumnType::MYSQL_TYPE_BIT, _) => Cell::Text(bits(bytes, column.column_length() as usize).into()),
            (ColumnType::MYSQL_TYPE_NEWDECIMAL | ColumnType::MYSQL_TYPE_DECIMAL, Ok(text)) => {
                Cell::Decimal(text.into())
            }
            (ColumnType::MYSQL_TYPE_JSON, Ok(text)) => Cell::Json(text.into()),
            (_, Ok(text)) if column.character_set() != BINARY => Cell::Text(text.into()),
            _ => Cell::Bytes(bytes.into()),
        },
    }
}

fn clock(hours: u64, minute: u8, second: u8, micros: u32) -> String {
    let fraction = format!(".{micros:06}");
    format!("{hours:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
}

fn bits(bytes: &[u8], width: usize) -> String {
    let all: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    format!("{:0>width$}", all.trim_start_matches('0'))
}
