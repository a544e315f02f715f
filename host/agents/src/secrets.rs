//! Hides known secrets in all that an agent sends, before any of it can be stored.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agentprism_core::secrets;

/// A possible start of a secret is passed on if it has no more than this many bytes.
const HARMLESS_BYTES: usize = 3;
/// If a text is cut short after this many bytes of a secret, they count as the secret.
const TELLING_BYTES: usize = 12;

/// The end of the text so far, which may be the start of a secret, and how many of its bytes have
/// already been passed on.
#[derive(Default)]
pub struct Ending {
    text: String,
    shown: usize,
}

impl Ending {
    /// Returns the text that was held back, once no more is expected. If the secret does go on in a
    /// later piece, the rest of it is still hidden.
    pub fn release(&mut self) -> &str {
        let shown = std::mem::replace(&mut self.shown, self.text.len());
        &self.text[shown..]
    }

    /// Notes that the text was cut short, perhaps in the middle of a secret.
    pub fn cut_short(&mut self) {
        if self.text.len() >= TELLING_BYTES && self.shown < self.text.len() {
            *self = Self { text: secrets::REDACTED.to_owned(), shown: 0 };
        }
    }
}

/// Hides secrets, and remembers whether one backend's agents have sent any.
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

    /// Hides secrets in text that comes in pieces, and returns the part that is safe to show. An
    /// ending that may be the start of a secret is held back until the next piece. A very short
    /// ending is shown anyway, because many words end the way that some secret starts.
    pub fn pass_on(&self, ending: &mut Ending, piece: &str) -> String {
        let Ending { text: earlier, shown } = std::mem::take(ending);
        let text = self.hide(earlier.clone() + piece);
        let same = earlier[..shown].chars().zip(text.chars()).take_while(|(a, b)| a == b);
        let start: usize = same.map(|(c, _)| c.len_utf8()).sum();
        let kept = secrets::partial_ending(&text).unwrap_or(text.len());
        let end = if text.len() - kept <= HARMLESS_BYTES { text.len() } else { kept.max(start) };
        *ending = Ending { text: text[kept..].to_owned(), shown: end - kept };
        text[start..end].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_it_is_split_and_no_other_text_is_lost() {
        secrets::learn_credential("Authorization", "Bearer opensesame");
        let text = "é opensesame, and open doors too";
        let places = || (0..=text.len()).filter(|&at| text.is_char_boundary(at));
        for (one, two) in places().flat_map(|two| places().map(move |one| (one.min(two), two))) {
            let (secrets, mut ending) = (Secrets::default(), Ending::default());
            let pieces = [&text[..one], &text[one..two], &text[two..]];
            let passed = pieces.map(|piece| secrets.pass_on(&mut ending, piece)).concat();
            let shown = passed.strip_suffix("[REDACTED], and open doors too");
            assert!(shown.is_some_and(|start| "é ope".starts_with(start)), "{pieces:?}: {passed}");
        }
    }
}
