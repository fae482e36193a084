//! What a schema accepts, in one spelling: no prose, no type names, sets in order.
//!
//! Versions are hashed from this, so it must never change for a given schema. It is built as text,
//! since a few types that refer to each other expand to megabytes, and a tree takes 40 times that.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value, json};

use super::references::resolve_pointer;

/// Past this many, references are left as they are written.
const MOST_INLINED: usize = 100_000;
/// Past either of these, a schema gets the form that lists its definitions.
const MOST_INLINED_BYTES: usize = 64 << 20;
const MOST_LEVELS: usize = 1000;

/// Whether a keyword describes a schema without changing what it accepts.
pub(super) fn is_annotation(keyword: &str) -> bool {
    const ANNOTATIONS: [&str; 13] = [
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
    ANNOTATIONS.contains(&keyword)
}

/// `schema` as JSON text, with what each reference stands for in its place.
pub(crate) fn canonical_form(schema: &Value) -> String {
    let mut inliner = Inliner {
        root: schema,
        entered: vec!["#"],
        count: 0,
        bytes: 0,
    };
    reduce(schema, &mut inliner, 0).unwrap_or_else(|TooLarge| listed_form(schema))
}

/// A list of `root` and of all that it refers to, each once.
fn listed_form(root: &Value) -> String {
    let mut lister = Lister {
        root,
        listed: vec![root],
        positions: HashMap::from([("#", 0)]),
    };
    let mut forms = vec![];
    while let Some(&schema) = lister.listed.get(forms.len()) {
        forms.push(reduce(schema, &mut lister, 0).expect("only inlining has limits"));
    }
    array(forms)
}

#[derive(Debug)]
struct TooLarge;

/// A way to write references without their names.
trait References<'a> {
    fn write(&mut self, reference: &'a str, level: usize) -> Result<String, TooLarge>;
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references being inlined, so that a recursive one is named by its depth.
    entered: Vec<&'a str>,
    count: usize,
    bytes: usize,
}

impl<'a> References<'a> for Inliner<'a> {
    fn write(&mut self, reference: &'a str, level: usize) -> Result<String, TooLarge> {
        if let Some(depth) = self
            .entered
            .iter()
            .position(|entered| *entered == reference)
        {
            return Ok(format!(r#"{{"recursive":{depth}}}"#));
        }
        let target = match resolve_pointer(self.root, reference) {
            Some(target) if self.count < MOST_INLINED => target,
            _ => return Ok(as_written(reference)),
        };
        if level > MOST_LEVELS || self.bytes > MOST_INLINED_BYTES {
            return Err(TooLarge);
        }
        let bytes_before = self.bytes;
        self.count += 1;
        self.entered.push(reference);
        let inlined = reduce(target, self, level)?;
        self.entered.pop();
        self.bytes = bytes_before + inlined.len();
        Ok(inlined)
    }
}

struct Lister<'a> {
    root: &'a Value,
    listed: Vec<&'a Value>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> References<'a> for Lister<'a> {
    fn write(&mut self, reference: &'a str, _: usize) -> Result<String, TooLarge> {
        let Some(target) = resolve_pointer(self.root, reference) else {
            return Ok(as_written(reference));
        };
        let position = self.positions.entry(reference).or_insert_with(|| {
            self.listed.push(target);
            self.listed.len() - 1
        });
        Ok(format!(r#"{{"listed":{position}}}"#))
    }
}

fn as_written(reference: &str) -> String {
    json!({"reference": reference}).to_string()
}

/// The form of `schema`, which is `level` schemas deep.
fn reduce<'a>(
    schema: &'a Value,
    references: &mut dyn References<'a>,
    level: usize,
) -> Result<String, TooLarge> {
    let Value::Object(keywords) = schema else {
        return Ok(literal(schema.clone()));
    };
    let level = level + 1;
    let mut reduced = BTreeMap::new();
    let mut options = None;
    for (keyword, value) in keywords {
        let form = match (keyword.as_str(), value) {
            (keyword, _) if is_annotation(keyword) => continue,
            ("$ref", Value::String(reference)) => references.write(reference, level),
            ("properties" | "patternProperties" | "dependentSchemas", Value::Object(named)) => {
                reduce_named(named, references, level)
            }
            ("oneOf", Value::Array(all)) => {
                options = Some(reduce_each(all, references, level)?);
                continue;
            }
            ("allOf" | "anyOf", Value::Array(all)) => reduce_each(all, references, level).map(set),
            ("prefixItems" | "items", Value::Array(all)) => {
                reduce_each(all, references, level).map(array)
            }
            ("required" | "enum" | "type", Value::Array(values)) => {
                Ok(literal(sorted(values.clone())))
            }
            ("const" | "dependentRequired", _) => Ok(literal(value.clone())),
            _ => reduce(value, references, level),
        };
        reduced.insert(keyword.as_str(), form?);
    }
    Ok(choose_spelling(reduced, options))
}

fn reduce_each<'a>(
    schemas: &'a [Value],
    references: &mut dyn References<'a>,
    level: usize,
) -> Result<Vec<String>, TooLarge> {
    let mut forms = vec![];
    for schema in schemas {
        forms.push(reduce(schema, references, level)?);
    }
    Ok(forms)
}

fn reduce_named<'a>(
    schemas: &'a Map<String, Value>,
    references: &mut dyn References<'a>,
    level: usize,
) -> Result<String, TooLarge> {
    let mut forms = BTreeMap::new();
    for (name, schema) in schemas {
        forms.insert(name.as_str(), reduce(schema, references, level)?);
    }
    Ok(object(forms))
}

/// Picks one of the spellings that accept the same. `options` are those of a `oneOf`.
fn choose_spelling(mut keywords: BTreeMap<&str, String>, options: Option<Vec<String>>) -> String {
    if let Some(only) = keywords.remove("const") {
        keywords.insert("enum", array(vec![only]));
    }
    if let Some(mut options) = options.map(merge_variants) {
        if keywords.is_empty() && options.len() == 1 {
            return options.remove(0);
        }
        keywords.insert("oneOf", set(options));
    }
    if keywords.len() == 1
        && let Some(inlined) = keywords.remove("$ref")
    {
        return inlined;
    }
    if keywords.is_empty() {
        "true".into()
    } else {
        object(keywords)
    }
}

/// A generator lists a variant that has a doc comment as an option of its own. This undoes that.
fn merge_variants(options: Vec<String>) -> Vec<String> {
    let mut merged = vec![];
    let mut all_names = vec![];
    for option in options {
        match variant_names(&option) {
            Some(names) => all_names.extend(names),
            None => merged.push(option),
        }
    }
    if !all_names.is_empty() {
        merged.push(literal(
            json!({"enum": sorted(all_names), "type": "string"}),
        ));
    }
    merged
}

/// The names, if `option` is a list of strings and no more.
fn variant_names(option: &str) -> Option<Vec<Value>> {
    let names = option
        .strip_prefix(r#"{"enum":"#)?
        .strip_suffix(r#","type":"string"}"#)?;
    serde_json::from_str(names).ok()
}

fn sorted(mut values: Vec<Value>) -> Value {
    values.sort_by_cached_key(Value::to_string);
    Value::Array(values)
}

fn literal(mut value: Value) -> String {
    // Another crate in the user's build may have switched serde_json to keeping the order of keys.
    value.sort_all_objects();
    value.to_string()
}

fn set(mut forms: Vec<String>) -> String {
    forms.sort();
    array(forms)
}

fn array(forms: Vec<String>) -> String {
    let mut text = String::from("[");
    for form in forms {
        if text.len() > 1 {
            text.push(',');
        }
        text += &form;
    }
    text + "]"
}

fn object(forms: BTreeMap<&str, String>) -> String {
    let mut text = String::from("{");
    for (name, form) in forms {
        if text.len() > 1 {
            text.push(',');
        }
        text += &Value::from(name).to_string();
        text.push(':');
        text += &form;
    }
    text + "}"
}
