//! Confines a process to what it was granted.
//!
//! The host works out a [`Confinement`] and passes it to the guard, which prepares the folders and
//! starts the launcher: this same binary in another helper mode. The launcher makes the namespaces,
//! and starts the program in them. While that runs, the guard is its proxy, keeps its limits and looks
//! for settings that it has planted, and tells the host's [`Overseer`]. Nothing that a script chose is
//! in the guard's or the launcher's environment.

mod covers;
mod denials;
mod gateway;
mod git_config;
mod git_index;
mod launcher;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod other;
mod overseer;
mod placeholders;
mod programs;
mod project_settings;
mod proxy;
mod repository;
mod roots;
mod seal;
mod sweep;
mod trial;
mod warden;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use agentprism_core::approval::{Decision, quoted_all};
use agentprism_core::config::{
    Config, Environment, HostPattern, Network, Permissions, Policy, Protection,
};
use agentprism_core::{LabelGlob, paths};
use serde::{Deserialize, Serialize};

use self::denials::Denials;
pub use self::gateway::Proxies;
pub use self::launcher::{LAUNCHER_MODE, SURVEY_MODE, serve_launcher, serve_survey, survey};
#[cfg(target_os = "linux")]
use self::linux as os;
#[cfg(not(target_os = "linux"))]
use self::other as os;
pub use self::overseer::{Attendance, Overseer};
pub use self::programs::find_program;
pub use self::project_settings::PROJECT_SETTINGS;
pub use self::roots::{Place, Roots};
pub use self::seal::Seal;
pub use self::trial::{TRIAL_MODE, Trial, serve_trial, try_out};
pub(crate) use self::warden::Warden;
use crate::{Launch, helper_path};

const USUAL_VARIABLES: [&str; 8] =
    ["LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TERM", "TZ", "USER"];
/// The folder, inside agentprism's own, for files that a process should not have written.
const SET_ASIDE: &str = "set-aside";

/// What one process may do. All paths are resolved, and one that has become a link since is
/// refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    /// The links on the way to the granted paths, each with its target.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Folders that the process sees as empty, unless they are granted.
    empty: Vec<PathBuf>,
    /// The user's home, if that is the process's `HOME`. A private folder is mounted there.
    home: Option<PathBuf>,
    project: Option<PathBuf>,
    /// The Git folder of the process's worktree. The process works on a copy of it.
    worktree_git: Option<PathBuf>,
    /// Git's folder for the project's repository.
    common_git: Option<PathBuf>,
    /// Paths of settings to protect, besides [`PROJECT_SETTINGS`]. A folder's path ends in `/`.
    settings: Vec<PathBuf>,
    /// These stay read-only inside the writable folders.
    protected: Vec<PathBuf>,
    denials: Denials,
    /// Where the files go that it should not have written.
    set_aside: PathBuf,
    /// The folder of all worktrees, which may lie in the project.
    worktrees: PathBuf,
    /// The process is only kept from writing. It reads and reaches all that its user does.
    is_only_sealed: bool,
    network: Network,
    /// The hosts that the user's own settings name, which may have private addresses.
    configured_hosts: Vec<HostPattern>,
    proxies: Proxies,
    port: Option<u16>,
    limits: Resources,
    /// It is started by a confined process, whose mounts it inherits.
    is_nested: bool,
    has_own_sandbox: bool,
    may_lack: BTreeSet<Protection>,
    /// Where to make its private folders.
    temporary: Option<PathBuf>,
    /// The name of its overseer's socket.
    overseer: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Resources {
    memory_bytes: Option<NonZeroU64>,
    processes: Option<NonZeroU64>,
    file_bytes: Option<NonZeroU64>,
}

impl Confinement {
    fn all_settings(&self) -> Vec<PathBuf> {
        let usual = self.project.iter().flat_map(|top| PROJECT_SETTINGS.map(|name| top.join(name)));
        usual.chain(self.settings.iter().cloned()).collect()
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.write.iter().any(|root| path.starts_with(root))
    }

    fn is_readable(&self, path: &Path) -> bool {
        self.is_writable(path) || self.read.iter().any(|root| path.starts_with(root))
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
    /// The hosts that the user's own settings name, which may have private addresses.
    pub configured_hosts: Vec<HostPattern>,
    /// The network of the confined process that starts it, if one does.
    pub within: Option<Network>,
    /// It makes mounts of its own, for a sandbox.
    pub has_own_sandbox: bool,
    /// A script or a tool chose its program and its variables.
    pub is_scripts: bool,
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

/// Describes the permissions for a person. An approval is bound to these lines, so they leave out
/// the policy, which may change without a new approval.
pub fn describe(
    permissions: &Permissions,
    place: &Place,
    config: &Config,
) -> Result<Vec<String>, Decision> {
    let roots = Roots::of_process(permissions, place, config);
    roots.check_whole()?;
    let or_none = |list: String| if list.is_empty() { "none".to_owned() } else { list };
    let mut lines = vec![
        format!("read: {}", or_none(quoted_all(&roots.read))),
        format!("write: {}", or_none(quoted_all(&roots.write))),
        format!("variables: {}", or_none(quoted_all(&permissions.env))),
        format!("network: {}", permissions.network),
    ];
    let denied = [("read", &permissions.deny_read), ("write", &permissions.deny_write)];
    let denied = denied.into_iter().filter(|(_, patterns)| !patterns.is_empty());
    lines.extend(denied.map(|(act, patterns)| format!("never {act}: {}", quoted_all(patterns))));
    Ok(lines)
}

impl Launch {
    /// Confines the process to `permissions`, within the policy. `self.env` must come from
    /// [`visible`].
    pub fn confine(
        &mut self,
        permissions: &Permissions,
        extras: Extras,
        (place, policy): (&Place, &Policy),
        config: &Config,
    ) -> Result<(), Decision> {
        let network = policy.limit_network(permissions.network.clone());
        let (proxies, certificates) = self.take_users_gateway(&network, &extras, config)?;
        let mut roots = Roots::of_process(permissions, place, config);
        // Inside, this path would lead to a file of the host's mounts, which are not read-only.
        if self.program.starts_with("/proc") {
            self.program =
                helper_path().ok().filter(|it| it.exists()).unwrap_or(self.program.clone());
        }
        let path = self.env.get(&OsString::from("PATH")).cloned();
        let programs = [self.program.clone()].into_iter().chain(extras.programs);
        let programs = programs::with_interpreters(programs, path.as_ref());
        roots.read.extend(programs.iter().flat_map(|program| programs::installation(program)));
        roots.read.extend(certificates.iter().map(|path| paths::resolve(path)));
        roots.read.extend(helper_path().ok());
        roots.check_whole()?;

        let mut left_out = config.private_paths();
        left_out.push(paths::resolve(&config.home));
        left_out.extend(place.project.clone());
        let (mut read, mut ways) = programs::system_folders(&left_out);
        ways.extend(programs::on_path(path.as_ref(), &read));
        read.append(&mut roots.read);

        let (top, folder) = (place.top().map(paths::resolve), place.folder());
        let locate = |given: &str| {
            paths::expand(given, folder.as_deref().unwrap_or(&config.home), &config.home)
        };
        let given = permissions.read.iter().chain(&permissions.write);
        if given.clone().any(|path| path.starts_with('~')) {
            self.env.entry("HOME".into()).or_insert(config.home.clone().into());
        }
        let has_users_home =
            self.env.get(&OsString::from("HOME")).is_some_and(|it| *it == config.home);
        let empty =
            Vec::from_iter([self.cwd.clone(), config.folder()].into_iter().chain(folder.clone()));
        ways.extend(given.map(|path| locate(path)).chain(programs).chain(certificates));
        // Git fails if it finds a global configuration that it cannot read.
        self.env.entry("GIT_CONFIG_GLOBAL".into()).or_insert("/dev/null".into());
        // The guard looks for these at the top of a worktree, and the project may lie below that.
        let of_project = PROJECT_SETTINGS.into_iter().filter(|name| name.ends_with('/'));
        let of_project = of_project.filter(|_| folder.as_deref() != place.top());
        let settings = extras.settings.iter().map(String::as_str).chain(of_project).map(|given| {
            let mut path = locate(given);
            if given.ends_with('/') {
                path.push("");
            }
            path
        });
        let is_nested = extras.within.is_some();
        let mut denials = Denials::new(policy, place, &roots.repository, config);
        denials.read.extend_from_slice(&permissions.deny_read);
        denials.write.extend_from_slice(&permissions.deny_write);
        // An address that the policy lists counts, though the process's own list has only a name for it.
        let of_policy = policy.network.iter().flat_map(Network::patterns);
        let listed_addresses = of_policy.filter(|host| host.is_address()).cloned();
        self.confinement = Some(Confinement {
            read,
            write: roots.write,
            links: programs::links_on_the_way(ways.iter().chain(&empty)),
            empty: empty.iter().map(|folder| paths::resolve(folder)).collect(),
            home: has_users_home.then(|| paths::resolve(&config.home)),
            project: top,
            worktree_git: place.own_worktree().map(|tree| paths::resolve(&tree.admin_dir())),
            common_git: roots.repository.needed.last().cloned(),
            settings: settings.chain(roots.repository.hooks.map(|hooks| hooks.join(""))).collect(),
            protected: Vec::new(),
            denials,
            set_aside: config.folder().join(SET_ASIDE),
            worktrees: paths::resolve(&config.worktrees.folder),
            is_only_sealed: false,
            network,
            configured_hosts: extras.configured_hosts.into_iter().chain(listed_addresses).collect(),
            proxies,
            port: extras.port,
            limits: Resources {
                memory_bytes: policy.max_memory_bytes,
                processes: policy.max_processes,
                file_bytes: policy.max_file_bytes,
            },
            is_nested,
            has_own_sandbox: extras.has_own_sandbox,
            may_lack: policy.accept_unenforced.clone(),
            temporary: config.environment.get("TMPDIR").filter(|_| !is_nested).map(PathBuf::from),
            overseer: None,
        });
        Ok(())
    }
}

/// What the host tells the guard.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    confinement: Confinement,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
}

impl Orders {
    pub fn of(launch: &Launch) -> Option<Self> {
        let text = |(name, value): (&OsString, &OsString)| {
            (name.to_string_lossy().into(), value.to_string_lossy().into())
        };
        let (env, cwd) = (launch.env.iter().map(text).collect(), launch.cwd.clone());
        let mut confinement = launch.confinement.clone()?;
        confinement.write.extend(launch.scratch.clone());
        Some(Self { confinement, env, cwd })
    }
}
