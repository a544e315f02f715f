//! The fields of an agent's form, as questions for a terminal.

use serde_json::Value;

pub struct Field<'a> {
    pub name: &'a str,
    schema: &'a Value,
    is_required: bool,
    /// Each one's value and title.
    choices: Vec<(&'a str, &'a str)>,
}

pub fn fields(form: &Value) -> impl Iterator<Item = Field<'_>> {
    form["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let one = if schema["type"] == "array" { &schema["items"] } else { schema };
        let listed =
            ["enum", "oneOf", "anyOf"].iter().filter_map(|key| one[key].as_array()).flatten();
        let choices = listed.filter_map(|choice| {
            let value = choice.as_str().or(choice["const"].as_str())?;
            Some((value, choice["title"].as_str().unwrap_or(value)))
        });
        let is_required =
            form["required"].as_array().is_some_and(|all| all.iter().any(|n| n == name));
        Field { name, schema, is_required, choices: choices.collect() }
    })
}

impl Field<'_> {
    pub fn question(&self) -> String {
        let mut question = self.schema["title"].as_str().unwrap_or(self.name).to_owned();
        question.extend(self.schema["description"].as_str().map(|text| format!(": {text}")));
        match self.schema.get("default") {
            Some(default) => question += &format!(" (default {default})"),
            None if !self.is_required => question += " (optional)",
            None => {}
        }
        question
            .extend((1..).zip(&self.choices).map(|(n, (_, title))| format!("\n  {n}. {title}")));
        question
    }

    pub fn prompt(&self) -> &'static str {
        match self.schema["type"].as_str() {
            Some("boolean") => "[y/n]",
            Some("array") => "[numbers, with commas]",
            Some("integer" | "number") => "[a number]",
            _ => ">",
        }
    }

    /// Parses a typed answer. Returns `None` if the question must be asked again, and `Some(None)`
    /// if the field is left out.
    pub fn understand(&self, typed: &str) -> Option<Option<Value>> {
        if typed.is_empty() {
            let default = self.schema.get("default").cloned();
            return (default.is_some() || !self.is_required).then_some(default);
        }
        let value = match self.schema["type"].as_str() {
            Some("boolean") => yes_or_no(typed)?.into(),
            Some("integer") => typed.parse::<i64>().ok()?.into(),
            Some("number") => Value::Number(typed.parse().ok()?),
            Some("array") => {
                typed.split(',').map(|one| self.choose(one.trim())).collect::<Option<_>>()?
            }
            _ => self.choose(typed)?,
        };
        Some(Some(value))
    }

    fn choose(&self, typed: &str) -> Option<Value> {
        if self.choices.is_empty() {
            return Some(typed.into());
        }
        let numbered =
            typed.parse::<usize>().ok().and_then(|n| self.choices.get(n.checked_sub(1)?));
        let named = || self.choices.iter().find(|(value, title)| [*value, *title].contains(&typed));
        named().or(numbered).map(|(value, _)| (*value).into())
    }
}

pub fn yes_or_no(answer: &str) -> Option<bool> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}
