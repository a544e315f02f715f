//! Tells an agent which commits the branch names in its prompt and instructions stand for, since
//! the worker's clone does not have those branches.

use agentprism_git::{BRANCH_PREFIX, GitError, Repository};

const PARAGRAPH: &str = include_str!("../../prompts/branches.md");
const MOST_NAMES: usize = 32;

#[derive(Default)]
pub struct Branches {
    /// The explanation, which is added to the notes that follow the prompt.
    pub paragraph: Option<String>,
    /// The commits that must be sent to the worker.
    pub commits: Vec<String>,
}

/// Returns the `names` that occur in `text` as a whole word, or as one side of a range such as
/// `main..HEAD`.
pub fn named_in(text: &str, names: &[String]) -> Vec<String> {
    let is_in_name = |it: char| it.is_alphanumeric() || "-_/".contains(it);
    let is_named = |name: &&String| {
        text.match_indices(&**name).any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + name.len()..]);
            !before.ends_with(is_in_name)
                && !after.strip_prefix('.').unwrap_or(after).starts_with(is_in_name)
        })
    };
    names.iter().filter(is_named).take(MOST_NAMES).cloned().collect()
}

/// Explains each of the names. Only the branches of worktrees are sent to the worker. A word may
/// match one of the user's branches by chance, so for those the agent is only told where `head`
/// branched off, which needs no extra commit.
pub fn explain(
    repository: &Repository,
    head: &str,
    names: Vec<String>,
) -> Result<Branches, GitError> {
    let (mut lines, mut commits) = (Vec::new(), Vec::new());
    for name in names {
        let Some(tip) = repository.find(&name)? else { continue };
        let fork = repository.common_base(&[head.to_owned(), tip.clone()]).ok();
        lines.push(match fork {
            Some(fork) if fork == tip => format!("- {name} is {tip}"),
            _ if name.starts_with(BRANCH_PREFIX) => {
                commits.push(tip.clone());
                format!("- {name} is {tip}")
            }
            Some(fork) => {
                format!("- {name} has commits that are not here. HEAD branched from it at {fork}")
            }
            None => format!("- {name} is not here at all"),
        });
    }
    let paragraph =
        (!lines.is_empty()).then(|| PARAGRAPH.trim_end().replace("{names}", &lines.join("\n")));
    Ok(Branches { paragraph, commits })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_name_counts() {
        let names = ["main", "origin/main", "v1"].map(str::to_owned);
        let named = |text| super::named_in(text, &names).join(" ");
        assert_eq!(named("git diff main...HEAD, since v1."), "main v1");
        assert_eq!(named("Compare with `origin/main`"), "origin/main");
        assert_eq!(named("Read src/main.rs, main.c and the domain of v1.2"), "");
    }
}
