#![allow(dead_code, reason = "the types exist for their schemas")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use schemars::{JsonSchema, schema_for};
use serde_json::{Map, json};

use super::references::LONGEST_CHAIN;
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

fn check(schema: &Value, text: &str) -> Result<(), String> {
    Schema::compile(schema).unwrap().check(&Json::trusted(text))
}

/// A schema of `count` definitions. `define` is given the number of each.
fn with_definitions(count: usize, define: impl Fn(usize) -> Value) -> Value {
    let definitions: Map<_, _> = (0..count).map(|n| (format!("T{n}"), define(n))).collect();
    json!({"$ref": "#/$defs/T0", "$defs": definitions})
}

fn refer_to(n: usize) -> Value {
    json!({"$ref": format!("#/$defs/T{n}")})
}

#[test]
fn names_comments_and_field_order_are_not_in_the_canonical_form() {
    let order = canonical_form(schema_for!(Order).as_value());
    assert_eq!(order, canonical_form(schema_for!(Renamed).as_value()));
    assert_eq!(
        order,
        concat!(
            r#"{"properties":{"parts":{"items":{"recursive":0},"type":"array"},"#,
            r#""state":{"enum":["Open","Paid"],"type":"string"},"title":{"type":"string"}},"#,
            r#""required":["parts","state","title"],"type":"object"}"#
        )
    );
}

#[test]
fn a_schema_too_large_to_inline_is_listed() {
    let wide = with_definitions(18, |n| match n {
        17 => json!({"const": "x".repeat(1 << 20)}),
        _ => json!({"prefixItems": [refer_to(n + 1), refer_to(n + 1)]}),
    });
    let form = canonical_form(&wide);
    assert!(form.starts_with(r#"[{"listed":1},{"prefixItems":[{"listed":2},{"listed":2}]},"#));
    assert!(form.ends_with(r#"xxx"]}]"#));
    for link in [refer_to, |n| json!({"properties": {"next": refer_to(n)}})] {
        let long = with_definitions(20_000, |n| link((n + 1) % 20_000));
        assert!(canonical_form(&long).contains(r#"{"listed":20000}"#));
    }
}

#[test]
fn a_long_chain_of_references_is_refused() {
    let links: [fn(usize) -> Value; 3] = [
        |n| refer_to(n + 1),
        |n| json!({"allOf": [refer_to(n + 1)]}),
        |n| json!({"$anchor": format!("a{n}"), "$ref": format!("#a{}", n + 1)}),
    ];
    for link in links {
        let refusal = Schema::compile(&with_definitions(5000, link)).unwrap_err();
        assert!(refusal.contains("a chain of more than 32"), "{refusal}");
    }
    let nested = with_definitions(20_000, |n| json!({"items": refer_to(n + 1)}));
    let refusal = Schema::compile(&nested).unwrap_err();
    assert!(refusal.contains("limit of 10000 schemas"), "{refusal}");
}

#[test]
fn the_longest_chain_at_every_level_of_the_deepest_value_fits_the_stack() {
    let last = LONGEST_CHAIN - 2;
    let schema = with_definitions(last + 1, |n| {
        if n == last {
            json!({"type": "array", "items": refer_to(0)})
        } else {
            json!({"$ref": refer_to(n + 1)["$ref"], "maxItems": 1})
        }
    });
    let nested = |leaf| format!("{}{leaf}{}", "[".repeat(100), "]".repeat(100));
    assert_eq!(check(&schema, &nested("")), Ok(()));
    assert!(
        check(&schema, &nested("1"))
            .unwrap_err()
            .starts_with("at /0/0/0")
    );
}

#[test]
fn a_wrong_leaf_in_a_deep_tree_of_options_is_refused() {
    for keyword in ["oneOf", "anyOf"] {
        let node = |operator| {
            json!({
                "type": "object",
                "required": ["op", "of"],
                "properties": {"op": {"const": operator}, "of": {"items": refer_to(0)}},
            })
        };
        let schema = with_definitions(
            1,
            |_| json!({keyword: [node("and"), node("or"), {"type": "string"}]}),
        );
        let tree = |leaf| {
            format!(
                "{}{leaf}{}",
                r#"{"op":"and","of":["#.repeat(49),
                "]}".repeat(49)
            )
        };
        assert_eq!(check(&schema, &tree("\"leaf\"")), Ok(()));
        assert!(check(&schema, &tree("7")).unwrap_err().contains(keyword));
    }
}

#[test]
fn an_error_is_located_without_repeating_the_value() {
    let schema = json!({"properties": {"n": {"items": {"type": "integer"}}}});
    let error = check(
        &schema,
        &format!(r#"{{"n": [{}"secret"]}}"#, "1, ".repeat(5000)),
    )
    .unwrap_err();
    assert!(
        error.starts_with("at /n/5000:") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn a_format_is_checked_only_under_the_drafts_that_ask_for_it() {
    for (mut schema, is_checked) in [
        (json!({}), false),
        (
            json!({"$schema": "https://json-schema.org/draft/2020-12/schema"}),
            false,
        ),
        (
            json!({"$schema": "http://json-schema.org/draft-04/schema#"}),
            true,
        ),
        (
            json!({"$schema": "http://json-schema.org/draft-07/schema#"}),
            true,
        ),
    ] {
        schema["type"] = "string".into();
        schema["format"] = "date-time".into();
        assert_eq!(check(&schema, r#""2030-01-31T09:00:00Z""#), Ok(()));
        assert_eq!(check(&schema, r#""soon""#).is_err(), is_checked, "{schema}");
    }
}

#[test]
fn text_that_a_tree_could_not_hold_is_checked_too() {
    let cases = [
        (
            json!({"type": "string", "maxLength": 2}),
            r#""\ud800x""#,
            true,
        ),
        (json!({"const": "👍\n/"}), r#" "\ud83d\udc4d\n\/" "#, true),
        (json!({"type": "number", "minimum": 1e300}), "1e999", true),
        (json!({"minimum": 0}), "-1e999", false),
        (
            json!({"required": ["a", "b"]}),
            r#"{"a": 1, "\u0061": 1}"#,
            false,
        ),
        (
            json!({"properties": {"a": {"const": 2}}}),
            r#"{"a": 1, "a": 2}"#,
            true,
        ),
        (
            json!({"uniqueItems": true}),
            r#"[{"a": 1, "b": 0}, {"b": -0.0, "a": 1.0}]"#,
            false,
        ),
        (
            json!({"uniqueItems": true}),
            "[9007199254740992, 9007199254740993]",
            true,
        ),
    ];
    for (schema, text, fits) in cases {
        assert_eq!(check(&schema, text).is_ok(), fits, "{schema} on {text}");
    }
}

fn values() -> impl Strategy<Value = Value> + Clone {
    let scalars = json!([
        null, true, false, 0, 1, 1.0, -2.5, "", "a", "é\"\\\n", "]},"
    ]);
    prop::sample::select(scalars.as_array().unwrap().clone()).prop_recursive(3, 12, 3, |inner| {
        let key = prop::sample::select(vec!["a", "b", "\"", "é"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let simple = json!([
        true, false, {"type": "object"}, {"type": "array"}, {"type": ["integer", "null"]},
        {"type": "string"}, {"required": ["a", "b"]}, {"uniqueItems": true}, {"minItems": 2},
        {"maxProperties": 1}, {"maxLength": 1}, {"minimum": 1}, {"pattern": "^é"},
        {"dependentRequired": {"a": ["b"]}}, {"items": {"$ref": "#"}},
    ]);
    let leaves = prop_oneof![
        4 => prop::sample::select(simple.as_array().unwrap().clone()),
        1 => values().prop_map(|value| json!({"const": value})),
        1 => (values(), values()).prop_map(|(a, b)| json!({"enum": [[a], b]})),
    ];
    leaves.prop_recursive(3, 12, 2, |inner| {
        (inner.clone(), inner).prop_flat_map(|(a, b)| {
            prop::sample::select(vec![
                json!({"oneOf": [a, b]}),
                json!({"anyOf": [a, b]}),
                json!({"allOf": [a, b]}),
                json!({"if": a, "else": b}),
                json!({"not": a}),
                json!({"prefixItems": [a], "items": b}),
                json!({"contains": a}),
                json!({"propertyNames": a}),
                json!({"properties": {"a": a, "é": b}, "required": ["a"]}),
                json!({"properties": {"a": a}, "additionalProperties": b}),
                json!({"allOf": [{"properties": {"a": a}}], "unevaluatedProperties": b}),
            ])
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn text_is_judged_as_its_tree_would_be(
        schema in schemas(),
        values in prop::collection::vec(values(), 8),
    ) {
        let of_trees = jsonschema::validator_for(&schema).unwrap();
        let of_text = Schema::compile(&schema).unwrap();
        for value in values {
            let expected = of_trees.validate(&value).err().map(|error| describe(&error));
            for text in [value.to_string(), format!("{value:#}")] {
                prop_assert_eq!(&of_text.check(&Json::trusted(text)).err(), &expected);
            }
        }
    }
}
