//! A process's variables and folder as a value, so that no other code reads the real ones.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::ConfigError;

#[derive(Clone)]
pub struct Environment {
    pub variables: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
}

/// Leaves out the values, which hold keys.
impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").field("cwd", &self.cwd).finish_non_exhaustive()
    }
}

impl Environment {
    pub fn current() -> std::io::Result<Self> {
        Ok(Self { variables: std::env::vars_os().collect(), cwd: std::env::current_dir()? })
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|v| !v.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, ConfigError> {
        let text = self.get(name).map(|value| value.to_str().map(str::trim));
        let text = text.map(|text| text.ok_or_else(|| ConfigError::variable(name, "not UTF-8")));
        Ok(text.transpose()?.filter(|text| !text.is_empty()))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, ConfigError> {
        match self.text(name)?.map(str::to_lowercase).as_deref() {
            Some("1" | "true") => Ok(true),
            Some("0" | "false") | None => Ok(false),
            Some(_) => Err(ConfigError::variable(name, "write 1, true, 0 or false")),
        }
    }

    pub(super) fn number<T: std::str::FromStr>(
        &self,
        name: &str,
    ) -> Result<Option<T>, ConfigError> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                ConfigError::variable(
                    name,
                    format!("\"{text}\" is not a whole number in its range"),
                )
            })
        };
        self.text(name)?.map(parse).transpose()
    }

    pub(super) fn positive(&self, name: &str) -> Result<Option<NonZeroUsize>, ConfigError> {
        let parse = |text: &str| {
            let problem = format!("\"{text}\" is not a whole number above 0");
            text.parse().map_err(|_| ConfigError::variable(name, problem))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub(super) fn absolute_path(&self, name: &str) -> Result<Option<PathBuf>, ConfigError> {
        match self.get(name).map(PathBuf::from) {
            Some(path) if path.is_relative() => {
                Err(ConfigError::variable(name, format!("{} is not absolute", path.display())))
            }
            path => Ok(path),
        }
    }
}
