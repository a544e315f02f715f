//! A script knows its files by their paths on the owner's machine, and an agent by their paths on
//! its worker. This module translates between the two, in prompts and in what comes back.

use serde_json::Value;

#[derive(Clone, Default)]
pub struct Rewrite {
    pub from: String,
    pub to: String,
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "-_".contains(character)
}

impl Rewrite {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }

    /// Replaces `from` with `to` where it stands as a whole path, and not as part of a longer name.
    /// A `from` with one component, such as `/app`, is never replaced, since it may be part of a
    /// URL.
    pub fn text(&self, text: &mut String) {
        if self.from.matches('/').count() < 2 || !text.contains(&self.from) {
            return;
        }
        let (mut changed, mut copied) = (String::new(), 0);
        for (at, _) in text.match_indices(&self.from) {
            let (before, after) = (&text[..at], &text[at + self.from.len()..]);
            let is_whole = !before.ends_with(|it| is_in_name(it) || ".~".contains(it))
                && !after.strip_prefix('.').unwrap_or(after).starts_with(is_in_name);
            if is_whole {
                changed.extend([&text[copied..at], &self.to]);
                copied = at + self.from.len();
            }
        }
        *text = changed + &text[copied..];
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => {
                let rewrite = |(mut key, mut field): (String, Value)| {
                    self.text(&mut key);
                    self.value(&mut field);
                    (key, field)
                };
                *fields = std::mem::take(fields).into_iter().map(rewrite).collect();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Rewrite;

    #[test]
    fn only_the_whole_path_is_changed() {
        let rewrite = Rewrite { from: "/my/app".to_owned(), to: "/w/1".to_owned() };
        for (given, expected) in [
            ("Read /my/app/a.rs and `/my/app`.", "Read /w/1/a.rs and `/w/1`."),
            ("It is in /my/app.", "It is in /w/1."),
            ("file:///my/app/a", "file:///w/1/a"),
            ("/my/app2 /my/app-old /my/app.git", "/my/app2 /my/app-old /my/app.git"),
            ("/not/my/app ./my/app host.com/my/app", "/not/my/app ./my/app host.com/my/app"),
        ] {
            let mut text = given.to_owned();
            rewrite.text(&mut text);
            assert_eq!(text, expected);
        }
    }
}
