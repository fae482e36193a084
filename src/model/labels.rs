//! Labels: the names and values by which runs are grouped.
//!
//! `checked_labels` in `migrations/` makes the same checks for callers from SQL.

use std::collections::BTreeMap;

use super::limits;

/// A run's labels, each a name and its value.
pub type Labels = BTreeMap<String, String>;

/// The labels that a workflow's runs take from their inputs: a JSON Pointer for each name.
pub(crate) type LabelPointers = BTreeMap<String, String>;

pub(crate) fn check_labels(labels: &Labels) -> Result<(), String> {
    check_names(labels)?;
    for (name, value) in labels {
        if !(1..=limits::LABEL_VALUE_BYTES).contains(&value.len()) {
            return Err(format!(
                "the value of the label {name} must be 1 to {} bytes long",
                limits::LABEL_VALUE_BYTES
            ));
        }
        if value.contains('\0') {
            return Err(format!(
                "the value of the label {name} holds a NUL character"
            ));
        }
    }
    Ok(())
}

pub(crate) fn check_label_pointers(pointers: &LabelPointers) -> Result<(), String> {
    check_names(pointers)?;
    for (name, pointer) in pointers {
        let mut escapes = pointer.split('~').skip(1);
        let is_pointer = (pointer.is_empty() || pointer.starts_with('/'))
            && escapes.all(|rest| rest.starts_with(['0', '1']))
            && !pointer.contains('\0');
        if !is_pointer {
            return Err(format!(
                "the label {name} needs a JSON Pointer into the input, such as /customer/id, \
                 and {pointer:?} is none"
            ));
        }
    }
    Ok(())
}

fn check_names(by_name: &BTreeMap<String, String>) -> Result<(), String> {
    if by_name.len() > limits::LABELS {
        return Err(format!("a run has at most {} labels", limits::LABELS));
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_./-".contains(c);
    for name in by_name.keys() {
        if !(1..=limits::LABEL_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            let start = &name[..name.floor_char_boundary(80)];
            return Err(format!(
                "the label name {start:?} must be 1 to {} ASCII letters, digits or any of _ . / -",
                limits::LABEL_NAME_BYTES
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_json_pointer_is_taken_for_one() {
        let check = |pointer: &str| check_label_pointers(&[("a".into(), pointer.into())].into());
        for pointer in ["", "/", "/customer/id", "/a~0~1b/0", "/größe"] {
            assert_eq!(check(pointer), Ok(()), "{pointer}");
        }
        for pointer in ["customer.id", "$.id", "#/id", "/a~", "/a~2", "/\0"] {
            assert!(check(pointer).is_err(), "{pointer}");
        }
    }
}
