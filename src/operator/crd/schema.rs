//! Defaults and rules that the resources' schemas share.

use schemars::transform::Transform;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

use crate::model::Span;

pub(super) const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

pub(super) fn one() -> u32 {
    1
}

pub(super) fn seconds<const N: u64>() -> Span {
    Span::seconds(N)
}

pub(super) fn count_or_percent(_: &mut SchemaGenerator) -> Schema {
    let mut schema = json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 4});
    let rule = "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')";
    CelRule {
        rule,
        message: "write a number of pods, such as 1, or a percentage, such as 25%",
    }
    .transform(&mut schema);
    schema
}

/// A CEL rule, which the API server enforces at `kubectl apply`.
pub(super) struct CelRule {
    pub rule: &'static str,
    pub message: &'static str,
}

impl Transform for CelRule {
    fn transform(&mut self, schema: &mut Schema) {
        schema.insert(
            "x-kubernetes-validations".into(),
            json!([{"rule": self.rule, "message": self.message}]),
        );
    }
}

/// An object that the API server stores unchecked. A typed pod template would be too big for
/// `kubectl apply`.
pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
