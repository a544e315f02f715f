//! The administrator's policy, which a user's can narrow and never widen.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::policy::{common, least};
use super::{CommandPattern, ConfigError, Permissions, Policy, read};

pub const SYSTEM_POLICY: &str = "/etc/agentprism/policy.toml";
const WRITABLE_BY_OTHERS: u32 = 0o022;
/// The uid that root's files appear to have inside a user namespace.
const UNMAPPED_USER: u32 = 65534;

pub(super) struct SystemPolicy {
    policy: Policy,
    /// The keys that are present in the system's file.
    keys: BTreeSet<String>,
}

/// The keys may stand under `[policy]`, as in a user's file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WithHeading {
    policy: Policy,
}

impl SystemPolicy {
    pub fn read() -> Result<Option<Self>, ConfigError> {
        let path = Path::new(SYSTEM_POLICY);
        let problem = |problem| ConfigError::File { path: path.to_owned(), problem };
        let folder = path.parent().unwrap_or(path);
        // Whoever can write the folder can remove the file, so that is checked first.
        for part in [folder, path] {
            match part.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                _ => check_owner(part).map_err(problem)?,
            }
        }
        let mut table: toml::Table = read(path)?;
        let (policy, table) = match table.remove("policy") {
            Some(_) if !table.is_empty() => {
                return Err(problem(
                    "its keys must be all under [policy], or all without that heading".to_owned(),
                ));
            }
            Some(toml::Value::Table(inner)) => (read::<WithHeading>(path)?.policy, inner),
            _ => (read(path)?, table),
        };
        Ok(Some(Self { policy, keys: table.into_iter().map(|(key, _)| key).collect() }))
    }

    /// Narrows the user's policy `own` by the system's. `given` is the user's `[policy]` table,
    /// which tells a key that was set from one that has its default.
    pub fn hold(self, own: Policy, given: &toml::Table, home: &Path) -> Policy {
        let Self { policy: system, keys } = self;
        // Some keys grant something instead of limiting it. If the system's policy lacks such a
        // key, the user decides. The exception is a system policy that requires confinement,
        // because the user could undo that with a grant.
        let say = |key: &str| match keys.contains(key) || system.confines() {
            true if given.contains_key(key) => Say::Both,
            true => Say::System,
            false => Say::User,
        };
        let commands = say("commands").choose(&own.commands, &system.commands, |own, systems| {
            overlap(own, systems, CommandPattern::covers)
        });
        let projects = match (own.project_folders(home), system.project_folders(home)) {
            (Some(own), Some(systems)) => {
                let both = overlap(&own, &systems, |outer, inner| inner.starts_with(outer));
                Some(both.iter().map(|folder| folder.to_string_lossy().into_owned()).collect())
            }
            _ => own.projects.clone().or(system.projects.clone()),
        };
        let command_permissions = say("command_permissions").choose(
            &own.command_permissions,
            &system.command_permissions,
            |own, systems| {
                Some(own.clone()?.within(&systems.clone().unwrap_or_else(Permissions::usual)))
            },
        );
        let flag = |key, own, systems| {
            say(key).choose(own, systems, |own: &bool, systems| *own && *systems)
        };
        Policy {
            projects,
            commands,
            command_permissions,
            approved: say("approved").choose(&own.approved, &system.approved, |a, b| a & b),
            accept_unenforced: say("accept_unenforced").choose(
                &own.accept_unenforced,
                &system.accept_unenforced,
                |a, b| a & b,
            ),
            nested_runs: flag("nested_runs", &own.nested_runs, &system.nested_runs),
            expose_secrets: flag("expose_secrets", &own.expose_secrets, &system.expose_secrets),
            max_daily_cost: least(own.max_daily_cost, system.max_daily_cost),
            plugins: common(own.plugins.clone(), system.plugins.clone()),
            keep_runs: own.keep_runs || system.keep_runs,
            files: [vec![PathBuf::from(SYSTEM_POLICY)], own.files.clone()].concat(),
            ..own
        }
        .narrowed(system.into())
    }
}

/// Whose value of a key counts.
enum Say {
    User,
    System,
    Both,
}

impl Say {
    fn choose<T: Clone>(self, own: &T, systems: &T, both: impl FnOnce(&T, &T) -> T) -> T {
        match self {
            Self::User => own.clone(),
            Self::System => systems.clone(),
            Self::Both => both(own, systems),
        }
    }
}

/// The items of each list that an item of the other covers.
fn overlap<T: Clone + PartialEq>(one: &[T], other: &[T], covers: fn(&T, &T) -> bool) -> Vec<T> {
    let mut both = Vec::new();
    for (inner, outer) in [(one, other), (other, one)] {
        for item in inner {
            if outer.iter().any(|wider| covers(wider, item)) && !both.contains(item) {
                both.push(item.clone());
            }
        }
    }
    both
}

fn check_owner(path: &Path) -> Result<(), String> {
    let name = path.display();
    let found = path.metadata().map_err(|error| format!("cannot read {name}: {error}"))?;
    let is_in_namespace =
        || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
    let is_roots = found.uid() == 0 || found.uid() == UNMAPPED_USER && is_in_namespace();
    if is_roots && found.mode() & WRITABLE_BY_OTHERS == 0 {
        return Ok(());
    }
    Err(format!(
        "others than root can change {name}, so the system's policy cannot be trusted. As root, \
         run: chown root {name} && chmod go-w {name}"
    ))
}
