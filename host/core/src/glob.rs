//! Patterns for the labels of calls.

use wildcard::WildcardBuilder;

/// A case-sensitive pattern for a whole label. `*` matches any text, `?` matches any character, and
/// `\` escapes any of the three. A label is not a path, so brackets and slashes are ordinary
/// characters.
#[derive(Clone, Debug)]
pub struct LabelGlob(Vec<char>);

impl LabelGlob {
    pub fn new(pattern: &str) -> Self {
        let mut symbols = Vec::new();
        let mut chars = pattern.chars();
        while let Some(symbol) = chars.next() {
            match (symbol == '\\').then(|| chars.next().unwrap_or('\\')) {
                Some(special @ ('*' | '?' | '\\')) => symbols.extend(['\\', special]),
                escaped => symbols.push(escaped.unwrap_or(symbol)),
            }
        }
        Self(symbols)
    }

    pub fn matches(&self, label: &str) -> bool {
        let label: Vec<char> = label.chars().collect();
        WildcardBuilder::new(&self.0).build().is_ok_and(|pattern| pattern.is_match(&label))
    }
}

#[cfg(test)]
mod tests {
    use super::LabelGlob;

    #[test]
    fn only_star_question_mark_and_backslash_are_special() {
        let matches = |pattern, label| LabelGlob::new(pattern).matches(label);
        assert!(matches("review*", "review src/a.rs"));
        assert!(matches("caf? [1]", "café [1]"));
        assert!(matches(r"a\*\1", "a*1"));
        assert!(!matches(r"a\*", "ab"));
        assert!(!matches("review", "Review"));
        assert!(!matches("view", "review"));
    }
}
