//! A label as people write it: `tenant=acme`.

use std::str::FromStr;

use crate::model::{Labels, check_labels};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Label {
    name: String,
    value: String,
}

impl FromStr for Label {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, value)) = text.split_once('=') else {
            return Err(Error::invalid_input(format!(
                "the label {text:?} is not of the form NAME=VALUE"
            )));
        };
        check_labels(&[(name.into(), value.into())].into()).map_err(Error::invalid_input)?;
        Ok(Self {
            name: name.into(),
            value: value.into(),
        })
    }
}

/// Refuses two values for one name, since no run can have both.
pub(crate) fn collect_labels(given: &[Label]) -> Result<Labels> {
    let mut labels = Labels::new();
    for Label { name, value } in given {
        let earlier = labels.insert(name.clone(), value.clone());
        if earlier.is_some_and(|earlier| earlier != *value) {
            return Err(Error::invalid_input(format!(
                "the label {name} is given two values, and a run has one"
            )));
        }
    }
    Ok(labels)
}
