//! Hides known secrets in all that an agent sends, before any of it can be stored.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agentprism_core::secrets;

/// Remembers whether one backend's agents have repeated any.
#[derive(Clone, Default)]
pub struct Secrets {
    were_seen: Arc<AtomicBool>,
}

impl Secrets {
    pub fn were_seen(&self) -> bool {
        self.were_seen.load(Ordering::Relaxed)
    }

    pub fn hide(&self, text: String) -> String {
        let Cow::Owned(hidden) = secrets::hide(&text) else { return text };
        self.were_seen.store(true, Ordering::Relaxed);
        hidden
    }

    /// For text that comes in pieces. An ending that may be the start of a secret is `withheld`
    /// until the next piece.
    pub fn pass_on(&self, withheld: &mut String, piece: &str) -> String {
        let mut text = self.hide(std::mem::take(withheld) + piece);
        if let Some(at) = secrets::partial_ending(&text) {
            *withheld = text.split_off(at);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_is_split_between_pieces_is_hidden() {
        secrets::learn_credential("Authorization", "Bearer opensesame");
        let (secrets, mut withheld) = (Secrets::default(), String::new());
        let pieces = ["é opens", "esa", "me, and open", " doors."];
        let passed = pieces.map(|piece| secrets.pass_on(&mut withheld, piece));
        assert_eq!(passed.concat(), "é [REDACTED], and open doors.");
    }
}
