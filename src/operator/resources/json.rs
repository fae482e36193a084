//! Tidies and merges Kubernetes objects as JSON.

use serde_json::Value;

pub(super) fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Lays `upper` over `lower`. Containers merge by name. In other lists of named things, an entry
/// replaces its namesake.
pub(super) fn merge(lower: &mut Value, upper: Value) {
    let (Value::Object(lower_fields), Value::Object(_)) = (&mut *lower, &upper) else {
        *lower = upper;
        return;
    };
    for (key, upper) in upper.as_object().cloned().into_iter().flatten() {
        let identity = match key.as_str() {
            "volumeMounts" => Some("mountPath"),
            "containers" | "env" | "ports" | "volumes" => Some("name"),
            _ => None,
        };
        match (
            identity,
            lower_fields.entry(&key).or_insert(Value::Null),
            upper,
        ) {
            (Some(identity), Value::Array(entries), Value::Array(additions)) => {
                for addition in additions {
                    let is_namesake = |entry: &&mut Value| {
                        addition
                            .get(identity)
                            .is_some_and(|id| entry[identity] == *id)
                    };
                    match entries.iter_mut().find(is_namesake) {
                        Some(entry) if key == "containers" => merge(entry, addition),
                        Some(entry) => *entry = addition,
                        None => entries.push(addition),
                    }
                }
            }
            (_, lower, upper) => merge(lower, upper),
        }
    }
}
