//! Makes up a string that matches a regular expression.

use regex_syntax::hir::{Class, Hir, HirKind};

const MOST_BYTES: usize = 4096;

/// Makes a string that matches `pattern`, extending repetitions until it has `least` characters.
/// `variant` picks among the letters of a class, for strings that must differ.
pub fn matching(pattern: &str, least: usize, variant: usize) -> Option<String> {
    let hir = regex_syntax::parse(pattern).ok()?;
    let make = |spare| {
        let mut writer = Writer { text: String::new(), spare, variant, steps: 0 };
        writer.write(&hir).map(|()| writer.text)
    };
    let shortest = make(0)?;
    make(least.saturating_sub(shortest.chars().count())).or(Some(shortest))
}

struct Writer {
    text: String,
    /// The characters still to add, beyond the shortest match.
    spare: usize,
    variant: usize,
    steps: usize,
}

impl Writer {
    fn write(&mut self, hir: &Hir) -> Option<()> {
        self.steps += 1;
        if self.steps.max(self.text.len()) > 4 * MOST_BYTES {
            return None;
        }
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(bytes) => self.text.push_str(str::from_utf8(&bytes.0).ok()?),
            HirKind::Class(Class::Unicode(class)) => {
                let has =
                    |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
                let plain: Vec<_> =
                    ('a'..='z').chain('1'..='9').chain('!'..='`').filter(has).collect();
                let chosen = plain.get(std::mem::take(&mut self.variant) % plain.len().max(1));
                self.text.push(chosen.copied().or(class.iter().next().map(|range| range.start()))?);
            }
            HirKind::Class(Class::Bytes(_)) => return None,
            HirKind::Capture(group) => self.write(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part))?,
            HirKind::Alternation(choices) => self.write(choices.first()?)?,
            HirKind::Repetition(repetition) => {
                for count in 0..repetition.max.unwrap_or(u32::MAX) {
                    let (is_extra, before) = (count >= repetition.min, self.text.len());
                    if is_extra && self.spare == 0 {
                        break;
                    }
                    self.write(&repetition.sub)?;
                    if is_extra {
                        self.spare =
                            self.spare.saturating_sub(self.text[before..].chars().count().max(1));
                    }
                }
            }
        }
        Some(())
    }
}
