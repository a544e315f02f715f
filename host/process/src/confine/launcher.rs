//! The guard's preparations for a confined process, and the launcher's own `main`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use agentprism_core::config::Protection;
use agentprism_core::paths;
use tempfile::{NamedTempFile, TempDir};

use super::settings::Settings;
use super::{Orders, os};
use crate::helper_program;

/// The first argument of the binary when it runs as the launcher. A file of orders follows, and
/// then the command.
pub const LAUNCHER_MODE: &str = "__confine";
/// The first argument of the binary when it tries each protection.
pub const SURVEY_MODE: &str = "__survey";

/// What is cleared away when the process has ended.
pub(crate) struct Prepared {
    _private: TempDir,
    _settings: Settings,
}

impl Prepared {
    /// Also returns the launcher's command, which lacks only the program and its arguments.
    pub fn new(mut orders: Orders) -> io::Result<(Self, Command)> {
        let confinement = &mut orders.confinement;
        let parent = confinement.temporary.take().unwrap_or_else(std::env::temp_dir);
        let private = TempDir::with_prefix_in("agentprism-", paths::resolve(&parent))?;
        for root in confinement
            .write
            .iter()
            .filter(|root| paths::is_missing(root) && paths::resolve(root) == **root)
        {
            std::fs::create_dir_all(root)
                .map_err(|error| io::Error::other(format!("{}: {error}", root.display())))?;
        }
        let settings = match confinement.is_nested || confinement.is_only_sealed {
            true => Settings::default(),
            false => Settings::hold(confinement)?,
        };
        confinement.write.push(private.path().to_owned());
        orders.read_only = [&settings.paths[..], &confinement.protected].concat();
        let folder = private.path().to_string_lossy();
        orders.env.insert("TMPDIR".to_owned(), folder.to_string());
        orders.env.entry("HOME".to_owned()).or_insert(folder.to_string());

        // There may be more of them than a variable can hold.
        let mut file = NamedTempFile::new_in(private.path())?;
        file.write_all(&serde_json::to_vec(&orders)?)?;
        let mut launcher = Command::new(helper_program()?);
        launcher.arg0("agentprism").arg(LAUNCHER_MODE).arg(file.keep()?.1).env_clear();
        Ok((Self { _private: private, _settings: settings }, launcher))
    }
}

pub fn serve_launcher(args: Vec<OsString>) -> ExitCode {
    let Err(error) = launch(&args);
    eprintln!(
        "cannot start {} confined: {error}",
        args.get(1).cloned().unwrap_or_default().display()
    );
    126.into()
}

fn launch(args: &[OsString]) -> io::Result<std::convert::Infallible> {
    let [file, program, args @ ..] = args else { return Err(io::ErrorKind::InvalidInput.into()) };
    let Orders { confinement, env, cwd, read_only } =
        serde_json::from_slice(&std::fs::read(file)?)?;
    std::fs::remove_file(file)?;
    let lacking = os::restrict(&confinement, &read_only)?;
    if let Some((protection, why)) =
        lacking.iter().find(|(lacking, _)| !confinement.may_lack.contains(lacking))
    {
        return Err(io::Error::other(format!(
            "this system cannot enforce the protection \"{protection}\": {why}. To go without it, \
             list it under `accept_unenforced` in the [policy] of ~/.agentprism/config.toml"
        )));
    }
    Err(Command::new(program).args(args).env_clear().envs(env).current_dir(cwd).exec())
}

/// Each protection that this system lacks, and why.
pub type Lacking = BTreeMap<Protection, String>;

/// Restricting a process cannot be undone, so a helper tries it.
pub async fn survey() -> io::Result<Lacking> {
    let mut helper = tokio::process::Command::new(helper_program()?);
    Ok(serde_json::from_slice(&helper.arg(SURVEY_MODE).env_clear().output().await?.stdout)?)
}

pub fn serve_survey() -> ExitCode {
    let lacking = os::restrict(&super::Confinement::default(), &[]).unwrap_or_else(|error| {
        Protection::ALL.map(|protection| (protection, error.to_string())).into()
    });
    println!("{}", serde_json::json!(lacking));
    ExitCode::SUCCESS
}
