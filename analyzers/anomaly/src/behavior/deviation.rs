//! One thing that a process did and its model does not allow, and the words for it.

use std::fmt::Write;

use crate::behavior::details::OneDeviation;
use crate::behavior::model::Model;
use crate::behavior::observer::Deed;

pub struct Deviation {
    /// The innermost that was running. A peer or a child is in none.
    pub component: Option<usize>,
    pub what: String,
    /// There is none if the event itself says it all.
    pub expected: Option<String>,
    pub deed: Option<Deed>,
}

impl Deviation {
    pub fn of_deed(deed: &Deed, component: Option<usize>, expected: Option<String>) -> Self {
        let what = match deed.is_refused {
            true => format!("the process tried `{}` and was refused", deed.action),
            false => format!("the process did `{}`", deed.action),
        };
        Self {
            component,
            what,
            expected,
            deed: Some(deed.clone()),
        }
    }

    pub fn prohibited(deed: &Deed, component: Option<usize>, by: &str) -> Self {
        let mut deviation = Self::of_deed(deed, component, None);
        _ = write!(deviation.what, ", which `{by}` prohibits");
        deviation
    }

    /// What its repeats have in common. They may differ in a value or in a byte's offset.
    pub fn identity(&self) -> String {
        match (&self.deed, &self.expected) {
            (None, Some(expected)) => format!("{:?} {expected}", self.component),
            _ => self.what.clone(),
        }
    }

    pub fn sentence(&self, symbol: Option<&str>, model: &Model) -> String {
        let mut sentence = String::new();
        // A model of events alone has nothing to say of places.
        let tells_place = model.components.len() > 1 || self.deed.is_none();
        if let Some(component) = self.component.filter(|_| tells_place) {
            let name = &model.components[component].name;
            _ = match symbol {
                Some(symbol) => write!(sentence, "in `{name}` at {symbol}, "),
                None => write!(sentence, "in `{name}`, "),
            };
        }
        sentence += &self.what;
        if let Some(expected) = &self.expected {
            _ = write!(sentence, "; the model expects {expected}");
        }
        sentence
    }

    pub fn details(&self, program: &str, symbol: Option<String>, model: &Model) -> OneDeviation {
        let component = self.component.map(|it| &*model.components[it].name);
        let verb = self.deed.as_ref().map_or("", |deed| deed.action.0);
        let expected = self.expected.clone();
        OneDeviation {
            component: component.unwrap_or(program).into(),
            expected: expected.unwrap_or_else(|| format!("no such `{verb}` there")),
            symbol,
            program: program.into(),
            event: self.deed.as_ref().map(|deed| deed.action.to_string()),
            refused: self.deed.as_ref().is_some_and(|deed| deed.is_refused),
        }
    }
}
