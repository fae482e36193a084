//! JSON Schemas: checking a value against one, and the form in which one is hashed.

mod canonical;
mod instance;
mod pass;
mod references;
#[cfg(test)]
mod tests;

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value;

pub(crate) use self::canonical::canonical_form;
use self::instance::{InPlace, Instance};
use self::pass::Pass;
use super::{Json, json::check_limits, limits};

/// A compiled schema. One that accepts anything needs no validator.
#[derive(Debug)]
pub(crate) struct Schema(Option<jsonschema::Validator<InPlace>>);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        if accepts_anything(schema) {
            return Ok(Self(None));
        }
        references::check_limits(schema)?;
        let validator = jsonschema::options_for::<InPlace>()
            .build(schema)
            .map_err(|error| error.to_string())?;
        Ok(Self(Some(validator)))
    }

    /// Says where and how `value` does not fit, without repeating the value.
    pub fn check(&self, value: &Json) -> Result<(), String> {
        check_limits(value.as_str()).map_err(|error| error.to_string())?;
        let Some(validator) = &self.0 else {
            return Ok(());
        };
        let pass = Pass::default();
        let instance = Instance::new(value.as_str(), &pass);
        if validator.is_valid(instance) {
            return Ok(());
        }
        pass.begin_search_for_error();
        match validator.validate(instance) {
            Err(error) if !pass.gave_up() => Err(describe(&error)),
            _ => Err("the value has too many keys to say which is wrong".into()),
        }
    }
}

fn describe(error: &ValidationError<'_>) -> String {
    let what = match error.kind() {
        // The validator's own words for these count items that it was not shown.
        ValidationErrorKind::AdditionalItems { .. }
        | ValidationErrorKind::UnevaluatedItems { .. } => {
            "value has more items than are allowed".into()
        }
        _ => error.masked().to_string(),
    };
    limits::clip(match error.instance_path().as_str() {
        "" => what,
        path => format!("at {path}: {what}"),
    })
}

fn accepts_anything(schema: &Value) -> bool {
    match schema {
        Value::Object(keywords) => keywords
            .keys()
            .all(|keyword| canonical::is_annotation(keyword)),
        other => *other == true,
    }
}
