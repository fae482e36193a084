//! How the model's types are read from columns.

use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Type, encode::IsNull};

use crate::model::{Ending, Entry, Failure, Json, Payload, Queue};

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
    Ending => |text| serde_json::from_str(text)?;
    Entry => |text| Entry::parse(text)?;
}

/// `value` as the JSON text that a column holds.
pub(super) fn to_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the model's types have string keys only")
}

impl Type<Postgres> for Queue {
    fn type_info() -> PgTypeInfo {
        <i32 as Type<Postgres>>::type_info()
    }
}

impl PgHasArrayType for Queue {
    fn array_type_info() -> PgTypeInfo {
        i32::array_type_info()
    }
}

impl Encode<'_, Postgres> for Queue {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        <i32 as Encode<Postgres>>::encode(self.number(), buffer)
    }
}

impl Decode<'_, Postgres> for Queue {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        <i32 as Decode<Postgres>>::decode(value).map(Self::from_number)
    }
}
