//! Confines a process to what it was granted.
//!
//! The host works out a [`Confinement`] and passes it to the guard, which prepares the folders and
//! starts the launcher: this same binary in another helper mode. The launcher restricts itself, and
//! becomes the program. Nothing that a script chose is in the guard's or the launcher's environment.

mod launcher;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod os;
#[cfg(not(target_os = "linux"))]
#[path = "other.rs"]
mod os;
mod programs;
mod project_settings;
mod repository;
mod roots;
mod seal;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use agentprism_core::approval::{Decision, quoted_all};
use agentprism_core::config::{Config, Environment, Permissions, Protection};
use agentprism_core::{LabelGlob, paths};
use serde::{Deserialize, Serialize};

pub(crate) use self::launcher::Prepared;
pub use self::launcher::{LAUNCHER_MODE, SURVEY_MODE, serve_launcher, serve_survey, survey};
pub use self::programs::find_program;
pub use self::project_settings::PROJECT_SETTINGS;
pub use self::roots::{Place, Roots};
pub use self::seal::Seal;
use crate::{Launch, helper_path};

const USUAL_VARIABLES: [&str; 8] =
    ["LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TERM", "TZ", "USER"];

/// All paths are resolved. One that has become a link since is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    project: Option<PathBuf>,
    /// Beyond those that any project has. A folder's path ends in `/`.
    settings: Vec<PathBuf>,
    /// These stay read-only inside the writable folders.
    protected: Vec<PathBuf>,
    /// Only its mounts hold it, so it reads and reaches all that its user does.
    is_only_sealed: bool,
    network: bool,
    port: Option<u16>,
    /// It is started by a confined process, whose mounts it shares.
    is_nested: bool,
    may_lack: BTreeSet<Protection>,
    /// Where to make its private folder.
    temporary: Option<PathBuf>,
}

impl Confinement {
    fn all_settings(&self) -> Vec<PathBuf> {
        let usual = self.project.iter().flat_map(|top| PROJECT_SETTINGS.map(|name| top.join(name)));
        usual.chain(self.settings.iter().cloned()).collect()
    }
}

/// What a process is given beyond its `permissions`.
#[derive(Default)]
pub struct Extras {
    /// Programs that it starts.
    pub programs: Vec<PathBuf>,
    /// As in a backend's `needs`.
    pub settings: Vec<String>,
    /// The host's own MCP server.
    pub port: Option<u16>,
    pub is_nested: bool,
}

/// The variables that a confined process may see.
pub fn visible(environment: &Environment, permissions: &Permissions) -> Environment {
    let names = USUAL_VARIABLES.into_iter().chain(permissions.env.iter().map(String::as_str));
    let globs: Vec<_> = names.map(LabelGlob::new).collect();
    let mut visible = environment.clone();
    visible
        .variables
        .retain(|name, _| globs.iter().any(|glob| glob.matches(&name.to_string_lossy())));
    visible
}

/// For a person to read. An approval is bound to these lines.
pub fn describe(
    permissions: &Permissions,
    place: &Place,
    config: &Config,
) -> Result<Vec<String>, Decision> {
    let roots = Roots::of_process(permissions, place, config);
    roots.check_whole()?;
    let or_none = |list: String| if list.is_empty() { "none".to_owned() } else { list };
    Ok(vec![
        format!("read: {}", or_none(quoted_all(&roots.read))),
        format!("write: {}", or_none(quoted_all(&roots.write))),
        format!("variables: {}", or_none(quoted_all(&permissions.env))),
        format!("network: {}", if permissions.network { "any" } else { "none" }),
    ])
}

impl Launch {
    /// Its `env` must come from [`visible`].
    pub fn confine(
        &mut self,
        permissions: &Permissions,
        extras: Extras,
        place: &Place,
        config: &Config,
    ) -> Result<(), Decision> {
        let mut roots = Roots::of_process(permissions, place, config);
        let path = self.env.get(&OsString::from("PATH"));
        let programs = [self.program.clone()].into_iter().chain(extras.programs);
        roots.read.extend(programs.flat_map(|program| programs::files_of(&program, path)));
        roots.read.extend(helper_path().ok());
        roots.check_whole()?;

        let mut left_out = config.private_paths();
        left_out.push(paths::resolve(&config.home));
        left_out.extend(place.project.clone());
        let mut read = programs::system_folders(&left_out);
        read.append(&mut roots.read);

        let mut given = permissions.read.iter().chain(&permissions.write);
        if given.any(|path| path.starts_with('~')) {
            self.env.entry("HOME".into()).or_insert(config.home.clone().into());
        }
        // Git gives up if it finds a file there and cannot read it.
        self.env.entry("GIT_CONFIG_GLOBAL".into()).or_insert("/dev/null".into());
        let (top, folder) = (place.top().map(paths::resolve), place.folder());
        // The guard looks for these at the top of a worktree, and the project may lie below that.
        let of_project = PROJECT_SETTINGS.into_iter().filter(|name| name.ends_with('/'));
        let of_project = of_project.filter(|_| folder.as_deref() != place.top());
        let settings = extras.settings.iter().map(String::as_str).chain(of_project).map(|given| {
            let mut path =
                paths::expand(given, folder.as_deref().unwrap_or(&config.home), &config.home);
            if given.ends_with('/') {
                path.push("");
            }
            path
        });
        self.confinement = Some(Confinement {
            read,
            write: roots.write,
            settings: settings.chain(roots.repository.hooks.map(|hooks| hooks.join(""))).collect(),
            project: top,
            protected: Vec::new(),
            is_only_sealed: false,
            network: permissions.network,
            port: extras.port,
            is_nested: extras.is_nested,
            may_lack: config.policy.accept_unenforced.clone(),
            temporary: config
                .environment
                .get("TMPDIR")
                .filter(|_| !extras.is_nested)
                .map(PathBuf::from),
        });
        Ok(())
    }
}

/// What the guard is told, and passes on to the launcher.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    confinement: Confinement,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    /// What the guard found in the writable folders that must not be changed.
    read_only: Vec<PathBuf>,
}

impl Orders {
    pub fn of(launch: &Launch) -> Option<Self> {
        let text = |(name, value): (&OsString, &OsString)| {
            (name.to_string_lossy().into(), value.to_string_lossy().into())
        };
        let (env, cwd) = (launch.env.iter().map(text).collect(), launch.cwd.clone());
        let mut confinement = launch.confinement.clone()?;
        confinement.write.extend(launch.scratch.clone());
        Some(Self { confinement, env, cwd, read_only: Vec::new() })
    }
}
