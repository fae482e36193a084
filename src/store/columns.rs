//! How the model's types are read from columns and rows.

use sqlx::error::BoxDynError;
use sqlx::postgres::{PgRow, PgTypeInfo, PgValueRef};
use sqlx::{Decode, FromRow, Postgres, Row, Type};

use crate::model::job::Job;
use crate::model::{Entry, Failure, Json, Payload};

macro_rules! from_text {
    ($($type:ty => |$text:ident| $value:expr;)*) => {$(
        impl Type<Postgres> for $type {
            fn type_info() -> PgTypeInfo {
                <str as Type<Postgres>>::type_info()
            }
        }

        impl Decode<'_, Postgres> for $type {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                let $text = value.as_str()?;
                Ok($value)
            }
        }
    )*};
}

from_text! {
    Json => |text| Json::trusted(text);
    Payload => |text| Payload::from_column(text);
    Failure => |text| serde_json::from_str(text)?;
    Entry => |text| Entry::parse(text)?;
}

/// `value` as the JSON text that a column holds.
pub(super) fn to_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the model's types have string keys only")
}

/// By position, from `job_columns!()` at the start of the row: this is read for every claim.
impl FromRow<'_, PgRow> for Job {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            run_id: row.try_get_unchecked(0)?,
            branch: row.try_get_unchecked(1)?,
            queue: row.try_get_unchecked(2)?,
            definition_id: row.try_get_unchecked(3)?,
            state: row.try_get_unchecked(4)?,
            position: row.try_get_unchecked(5)?,
            attempt: row.try_get_unchecked(6)?,
            losses: row.try_get_unchecked(7)?,
            writes: row.try_get_unchecked(8)?,
            open_branches: row.try_get_unchecked(9)?,
            priority: row.try_get_unchecked(10)?,
            has_steps: row.try_get_unchecked(11)?,
            interrupted: row.try_get_unchecked(12)?,
            begun: row.try_get_unchecked(13)?,
            cost: row.try_get_unchecked(14)?,
            tokens: row.try_get_unchecked(15)?,
            token: row.try_get_unchecked(16)?,
            started_at: row.try_get_unchecked(17)?,
            wake_at: row.try_get_unchecked(18)?,
            lease_until: row.try_get_unchecked(19)?,
            cap_at: row.try_get_unchecked(20)?,
            host_id: row.try_get_unchecked(21)?,
            awaits: row
                .try_get_unchecked::<Option<_>, _>(22)?
                .unwrap_or_default(),
        })
    }
}
