//! The credentials that a backend's agent has been given, so that none comes back out of it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agentprism_core::redact::REDACTED;
use parking_lot::RwLock;
use serde_json::Value;

/// Anything shorter would match ordinary text.
const LEAST_BYTES: usize = 8;

/// It only grows, since an agent may repeat a secret after a logout.
#[derive(Clone, Default)]
pub struct Secrets {
    known: Arc<RwLock<Vec<String>>>,
    were_seen: Arc<AtomicBool>,
}

impl Secrets {
    /// Of a header such as "Bearer abc", the last word counts too.
    pub fn add(&self, secret: &str) {
        let escaped = Value::from(secret).to_string();
        let forms =
            [secret, &escaped[1..escaped.len() - 1], secret.rsplit(' ').next().unwrap_or("")];
        let mut known = self.known.write();
        for form in forms {
            if form.len() >= LEAST_BYTES && !known.iter().any(|known| known == form) {
                known.push(form.to_owned());
            }
        }
    }

    /// Adds every string in it.
    pub fn add_all(&self, value: &Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Array(items) => items.iter().for_each(|item| self.add_all(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_all(field)),
            _ => {}
        }
    }

    pub fn were_seen(&self) -> bool {
        self.were_seen.load(Ordering::Relaxed)
    }

    pub fn hide(&self, text: String) -> String {
        let hide = |text: String, secret: &String| {
            if !text.contains(secret) {
                return text;
            }
            self.were_seen.store(true, Ordering::Relaxed);
            text.replace(secret, REDACTED)
        };
        self.known.read().iter().fold(text, hide)
    }

    /// For text that comes in pieces. An ending that may be the start of a secret is `withheld`
    /// until the next piece.
    pub fn pass_on<'a>(&self, withheld: &mut String, piece: &'a str) -> Cow<'a, str> {
        let Some(longest) = self.known.read().iter().map(String::len).max() else {
            return piece.into();
        };
        let mut text = self.hide(std::mem::take(withheld) + piece);
        let known = self.known.read();
        let starts_secret = |&at: &usize| {
            text.get(at..).is_some_and(|ending| known.iter().any(|s| s.starts_with(ending)))
        };
        if let Some(at) = (text.len().saturating_sub(longest)..text.len()).find(starts_secret) {
            *withheld = text.split_off(at);
        }
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    #[test]
    fn a_secret_that_is_split_between_pieces_is_hidden() {
        let (secrets, mut withheld) = (Secrets::default(), String::new());
        secrets.add("Bearer opensesame");
        let pieces = ["é opens", "esa", "me, and open", " doors."];
        let passed = pieces.map(|piece| secrets.pass_on(&mut withheld, piece).into_owned());
        assert_eq!(passed.concat(), "é [REDACTED], and open doors.");
    }
}
