//! JSON Schemas: checking a value against one, and reducing one to what it means.

use serde_json::{Map, Value, json};

use super::{Json, json::check_limits, limits};

/// A compiled schema.
#[derive(Debug)]
pub(crate) struct Schema(Option<jsonschema::Validator>);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        if accepts_anything(schema) {
            return Ok(Self(None));
        }
        jsonschema::validator_for(schema)
            .map(|validator| Self(Some(validator)))
            .map_err(|error| error.to_string())
    }

    /// Says where and how `value` does not fit, without repeating the value.
    pub fn check(&self, value: &Json) -> Result<(), String> {
        check_limits(value.as_str()).map_err(|error| error.to_string())?;
        let Some(validator) = &self.0 else {
            return Ok(());
        };
        let value: Value = value.decode().map_err(|error| error.to_string())?;
        validator.validate(&value).map_err(|error| {
            limits::clip(match error.instance_path().as_str() {
                "" => error.masked().to_string(),
                path => format!("at {path}: {}", error.masked()),
            })
        })
    }
}

fn accepts_anything(schema: &Value) -> bool {
    meaning(schema) == Value::Bool(true)
}

/// Keywords that describe a schema without changing what it accepts.
const ANNOTATIONS: &[&str] = &[
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "format",
];

/// What `schema` accepts, in one spelling: no prose, no type names, sets in order.
/// Versions are hashed from this, so it must never change for a given meaning.
pub(crate) fn meaning(schema: &Value) -> Value {
    Reducer {
        root: schema,
        entered: vec!["#"],
        budget: 100_000,
    }
    .reduce(schema)
}

struct Reducer<'a> {
    root: &'a Value,
    /// The references being inlined, so that a recursive one is named by its depth.
    entered: Vec<&'a str>,
    /// References left to inline, since a few that each use the last twice would never end.
    budget: usize,
}

impl<'a> Reducer<'a> {
    fn reduce(&mut self, schema: &'a Value) -> Value {
        let Value::Object(keywords) = schema else {
            return schema.clone();
        };
        let mut reduced = Map::new();
        for (keyword, value) in keywords
            .iter()
            .filter(|(keyword, _)| !ANNOTATIONS.contains(&keyword.as_str()))
        {
            let value = match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => self.inline(reference),
                ("properties" | "patternProperties" | "dependentSchemas", Value::Object(named)) => {
                    named
                        .iter()
                        .map(|(name, schema)| (name.clone(), self.reduce(schema)))
                        .collect()
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => {
                    sorted(all.iter().map(|schema| self.reduce(schema)).collect())
                }
                ("prefixItems" | "items", Value::Array(all)) => {
                    all.iter().map(|schema| self.reduce(schema)).collect()
                }
                ("required" | "enum" | "type", Value::Array(set)) => sorted(set.clone()),
                ("const" | "dependentRequired", _) => value.clone(),
                _ => self.reduce(value),
            };
            reduced.insert(keyword.clone(), value);
        }
        spell_once(reduced)
    }

    fn inline(&mut self, reference: &'a str) -> Value {
        if let Some(depth) = self
            .entered
            .iter()
            .position(|entered| *entered == reference)
        {
            return json!({"recursive": depth});
        }
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| self.budget > 0) else {
            return json!({"reference": reference});
        };
        self.budget -= 1;
        self.entered.push(reference);
        let inlined = self.reduce(target);
        self.entered.pop();
        inlined
    }
}

/// Picks one of the spellings that mean the same.
fn spell_once(mut keywords: Map<String, Value>) -> Value {
    if let Some(only) = keywords.remove("const") {
        keywords.insert("enum".into(), json!([only]));
    }
    // A doc comment on a variant makes the generator list it as a schema of its own: fold those back into one list.
    if let Some(Value::Array(options)) = keywords.get_mut("oneOf") {
        let is_names = |option: &Value| {
            option["type"] == "string"
                && option["enum"].is_array()
                && option.as_object().is_some_and(|o| o.len() == 2)
        };
        let names: Vec<_> = options
            .extract_if(.., |option| is_names(option))
            .flat_map(|option| option["enum"].as_array().cloned())
            .flatten()
            .collect();
        if !names.is_empty() {
            options.push(json!({"enum": sorted(names), "type": "string"}));
        }
        options.sort_by_cached_key(Value::to_string);
    }
    match (
        keywords.len(),
        keywords.get("$ref"),
        keywords.get("oneOf").and_then(Value::as_array),
    ) {
        (0, ..) => Value::Bool(true),
        (1, Some(inlined), _) => inlined.clone(),
        (1, _, Some(options)) if options.len() == 1 => options[0].clone(),
        _ => {
            // Another crate in the user's build may have switched serde_json to keeping keys in their order.
            let mut schema = Value::Object(keywords);
            schema.sort_all_objects();
            schema
        }
    }
}

fn sorted(mut values: Vec<Value>) -> Value {
    values.sort_by_cached_key(Value::to_string);
    Value::Array(values)
}

#[cfg(test)]
#[allow(dead_code, reason = "the types exist for their schemas")]
mod tests {
    use schemars::{JsonSchema, schema_for};

    use super::*;

    #[derive(JsonSchema)]
    struct Order {
        title: String,
        state: State,
        parts: Vec<Order>,
    }
    #[derive(JsonSchema)]
    enum State {
        Open,
        Paid,
    }

    /// Documented.
    #[derive(JsonSchema)]
    struct Renamed {
        /// Documented.
        state: RenamedState,
        parts: Vec<Renamed>,
        title: String,
    }
    #[derive(JsonSchema)]
    enum RenamedState {
        /// Documented.
        Paid,
        Open,
    }

    #[test]
    fn names_comments_and_field_order_have_no_meaning() {
        let order = meaning(schema_for!(Order).as_value());
        assert_eq!(order, meaning(schema_for!(Renamed).as_value()));
        assert_eq!(
            order["properties"]["title"],
            json!({"type": "string"}),
            "a field may be named like a keyword"
        );
    }

    #[test]
    fn a_misfit_is_located_without_repeating_the_value() {
        let schema = Schema::compile(&json!({"properties": {"n": {"type": "integer"}}})).unwrap();
        let misfit = schema
            .check(&Json::parse(r#"{"n": "secret"}"#).unwrap())
            .unwrap_err();
        assert!(
            misfit.starts_with("at /n:") && !misfit.contains("secret"),
            "{misfit}"
        );
    }
}
