//! What a confined process may do.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::Network;
use crate::paths;

/// What a confined process may do in addition to reading the system's folders and its own program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// This and `write` are paths, relative to the project or starting with `~`.
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// The names of variables to pass on. A `*` matches anything.
    pub env: Vec<String>,
    pub network: Network,
    /// This and `deny_write` are not serialized when empty. A call's identity includes its MCP
    /// servers' permissions, and an unused field must not change it.
    #[serde(alias = "denyRead", skip_serializing_if = "Vec::is_empty")]
    pub deny_read: Vec<PathPattern>,
    #[serde(alias = "denyWrite", skip_serializing_if = "Vec::is_empty")]
    pub deny_write: Vec<PathPattern>,
}

impl Permissions {
    /// The permissions that apply when none are given, which are what an ordinary agent needs.
    pub fn usual() -> Self {
        Self { write: vec![".".to_owned()], network: Network::Any, ..Self::default() }
    }

    /// Keeps what both sets grant. A path or a variable is kept only if both spell it the same way.
    pub(super) fn within(mut self, other: &Self) -> Self {
        let (kept, lost) = self.write.into_iter().partition(|path| other.write.contains(path));
        self.read.extend::<Vec<_>>(lost);
        self.read.retain(|path| other.read.contains(path) || other.write.contains(path));
        self.env.retain(|name| other.env.contains(name));
        self.deny_read.extend_from_slice(&other.deny_read);
        self.deny_write.extend_from_slice(&other.deny_write);
        Self { write: kept, network: self.network.within(&other.network), ..self }
    }
}

/// A glob for paths. A pattern with no `/` matches a name anywhere in the project. Any other
/// pattern starts from the project, from `~` or from `/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PathPattern(String);

/// A [`PathPattern`] whose fixed start has been resolved to an absolute path.
#[derive(Clone, Debug)]
pub struct PlacedPattern {
    /// Every match is this path or lies below it.
    pub start: PathBuf,
    rest: GlobMatcher,
    ignores_case: bool,
}

fn compile(glob: &str, ignores_case: bool) -> Result<GlobMatcher, globset::Error> {
    let glob =
        GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignores_case).build();
    Ok(glob?.compile_matcher())
}

impl TryFrom<String> for PathPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let problem = match compile(&text, false) {
            Err(error) => error.kind().to_string(),
            Ok(_) if text.trim().is_empty() => "it is blank".to_owned(),
            Ok(_) if text.starts_with('!') => "a pattern cannot make an exception".to_owned(),
            Ok(_) if text.starts_with('$') => {
                "it can name no variable. Write ~ for your home".to_owned()
            }
            Ok(_) if text.contains(", ") => "give each pattern as an item of its own".to_owned(),
            Ok(_)
                if text.split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric)) =>
            {
                "write / between folders".to_owned()
            }
            Ok(_) => return Ok(Self(text.trim().to_owned())),
        };
        Err(format!("{text:?} is no pattern of paths: {problem}"))
    }
}

impl From<&Path> for PathPattern {
    /// Makes a pattern that matches only this path.
    fn from(path: &Path) -> Self {
        Self(globset::escape(&path.to_string_lossy()))
    }
}

impl AsRef<std::ffi::OsStr> for PathPattern {
    fn as_ref(&self) -> &std::ffi::OsStr {
        self.0.as_ref()
    }
}

impl PathPattern {
    /// Rewrites a pattern that starts from `~` or `/` and points into the checkout at `top`, so
    /// that it is relative to the project and also applies in a copy of the checkout. Returns
    /// `None` for any other pattern.
    pub fn from_project(&self, project: &Path, top: &Path, home: &Path) -> Option<Self> {
        let whole =
            Some(paths::expand(&self.0, Path::new(""), home)).filter(|it| it.is_absolute())?;
        let up: PathBuf = project.strip_prefix(top).ok()?.iter().map(|_| "..").collect();
        let inside = paths::resolve(&whole).strip_prefix(top).ok()?.to_owned();
        Some(Self(Path::new(".").join(up).join(inside).to_str()?.to_owned()))
    }

    pub fn place(&self, project: &Path, home: &Path) -> Option<PlacedPattern> {
        self.place_on(paths::IGNORES_CASE, project, home)
    }

    fn place_on(&self, ignores_case: bool, project: &Path, home: &Path) -> Option<PlacedPattern> {
        let text = match self.0.trim_end_matches('/') {
            name if name.contains('/') || ["", "~", ".", ".."].contains(&name) => self.0.clone(),
            name => format!("**/{name}"),
        };
        let is_plain = |part: &Component| {
            !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '\\'])
        };
        let parts = Path::new(&text).components();
        let start: PathBuf = parts.clone().take_while(is_plain).collect();
        let rest: PathBuf = parts.skip_while(is_plain).collect();
        let start = paths::resolve(&paths::expand(start.to_str()?, project, home));
        Some(PlacedPattern {
            start,
            rest: compile(rest.to_str()?, ignores_case).ok()?,
            ignores_case,
        })
    }
}

impl PlacedPattern {
    pub fn matches(&self, path: &Path) -> bool {
        let mut parts = path.iter();
        let has_start = self.start.iter().all(|wanted| {
            parts.next().is_some_and(|part| {
                part == wanted || self.ignores_case && part.eq_ignore_ascii_case(wanted)
            })
        });
        has_start && self.rest.is_match(parts.as_path())
    }

    /// How many folders below its start a match can lie.
    pub fn depth(&self) -> usize {
        let glob = self.rest.glob().glob();
        if glob.contains("**") { usize::MAX } else { Path::new(glob).components().count() }
    }
}

#[cfg(test)]
mod tests {
    use super::PathPattern;

    #[test]
    fn a_pattern_ignores_case_only_where_the_file_system_does() {
        for (text, path) in [("*.pem", "/no/p/a/b.PEM"), ("./key", "/no/p/KEY")] {
            let pattern = PathPattern::try_from(text.to_owned()).unwrap();
            for ignores_case in [true, false] {
                let placed = pattern.place_on(ignores_case, "/no/p".as_ref(), "/no".as_ref());
                assert_eq!(placed.unwrap().matches(path.as_ref()), ignores_case, "{text}");
            }
        }
    }

    #[test]
    fn a_name_matches_anywhere_in_the_project_and_a_path_from_its_start() {
        for (text, path, expected) in [
            ("*.pem", "/no/p[1]/a/b.pem", true),
            ("*.pem", "/no/other/b.pem", false),
            ("secrets/", "/no/p[1]/a/secrets", true),
            ("./key", "/no/p[1]/a/key", false),
            ("./key", "/no/p[1]/key", true),
            ("config/*.key", "/no/p[1]/config/a.key", true),
            ("config/*.key", "/no/p[1]/config/b/a.key", false),
            ("~/.cargo/credentials*", "/no/home/.cargo/credentials.toml", true),
            ("/no/**/id_*", "/no/a/b/id_rsa", true),
        ] {
            let pattern = PathPattern::try_from(text.to_owned()).unwrap();
            let placed = pattern.place("/no/p[1]".as_ref(), "/no/home".as_ref()).unwrap();
            assert_eq!(placed.matches(path.as_ref()), expected, "{text} {path}");
        }
    }
}
