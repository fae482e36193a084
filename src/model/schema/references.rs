//! The limits on a schema's references.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// Schemas that may lead from one to the next without going further into the value. The validator
/// follows such a chain on the stack, perhaps again at each of a value's 100 levels.
pub(super) const LONGEST_CHAIN: usize = 32;

/// Schemas that one may refer to. The time to compile it grows faster than their number.
const MOST_TARGETS: usize = 10_000;

/// Keywords whose schemas apply to the same value as the schema that holds them.
const SAME_VALUE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];

pub(super) fn check_limits(root: &Value) -> Result<(), String> {
    let mut chains = Chains {
        root,
        named: HashMap::new(),
        lengths: HashMap::new(),
    };
    let mut starts = vec![];
    let mut unvisited = vec![root];
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Object(keywords) => unvisited.extend(keywords.values()),
            Value::Array(items) => unvisited.extend(items),
            _ => continue,
        }
        if let Some(anchor) = value["$anchor"].as_str() {
            chains.named.insert(format!("#{anchor}"), value);
        }
        if let Some(id) = value["$id"].as_str() {
            chains.named.insert(id.into(), value);
        }
        if let Some(reference) = value["$ref"].as_str() {
            starts.push((reference, value));
        }
    }
    let targets: HashSet<_> = starts.iter().map(|(reference, _)| reference).collect();
    if targets.len() > MOST_TARGETS {
        return Err(format!(
            "it refers to more than the limit of {MOST_TARGETS} schemas"
        ));
    }
    for (reference, schema) in starts {
        if chains.length(schema, 0) > LONGEST_CHAIN {
            return Err(format!(
                "the reference {reference} starts a chain of more than {LONGEST_CHAIN} schemas \
                 for one value; refer to the last of them directly"
            ));
        }
    }
    Ok(())
}

struct Chains<'a> {
    root: &'a Value,
    /// The schemas that have an anchor or an id, by the reference that names them.
    named: HashMap<String, &'a Value>,
    lengths: HashMap<*const Value, usize>,
}

impl<'a> Chains<'a> {
    /// The longest chain from `schema`, which `depth` others led to. It stops past the limit.
    fn length(&mut self, schema: &'a Value, depth: usize) -> usize {
        let address = std::ptr::from_ref(schema);
        if let Some(known) = self.lengths.get(&address) {
            return *known;
        }
        if depth > LONGEST_CHAIN {
            return 1;
        }
        // A cycle ends here, as it does in the validator.
        self.lengths.insert(address, 0);
        let mut longest = 0;
        for next in self.applied_by(schema) {
            longest = longest.max(self.length(next, depth + 1));
        }
        self.lengths.insert(address, longest + 1);
        longest + 1
    }

    fn applied_by(&self, schema: &'a Value) -> Vec<&'a Value> {
        let mut applied = vec![];
        if let Some(reference) = schema["$ref"].as_str() {
            let named = self.named.get(reference).copied();
            applied.extend(named.or_else(|| resolve_pointer(self.root, reference)));
        }
        for keyword in SAME_VALUE {
            match schema.get(keyword) {
                Some(Value::Array(all)) => applied.extend(all),
                one => applied.extend(one),
            }
        }
        if let Some(dependent) = schema["dependentSchemas"].as_object() {
            applied.extend(dependent.values());
        }
        applied
    }
}

/// What a reference such as `#/$defs/Order` stands for.
pub(super) fn resolve_pointer<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}
