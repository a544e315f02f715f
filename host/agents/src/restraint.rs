//! Enforces a call's limits on its session, through the plugin's plan for the agent process and
//! through a seal (read-only mounts).

use std::ffi::OsStr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use agentprism_core::WorkflowError;
use agentprism_core::agent::{McpServer, Setup};
use agentprism_core::task::blocking;
use agentprism_process::confine::{Place, Seal};
use agentprism_sandbox::backend::{BackendPlugin, Limits, Process};

use crate::backend::Backend;
use crate::plan::{self, Restraint};
use crate::{launch, output_tool};

static SALT: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

/// Converts a call's limits to the form that plugins take. Returns `None` if the call has no
/// limits.
pub async fn limits_of(setup: &Setup) -> Option<Limits> {
    let Setup { limits, max_turns, mcp_servers, .. } = setup;
    if limits.is_empty() && max_turns.is_none() {
        return None;
    }
    let own = [output_tool::SERVER_NAME, McpServer::HOST_TOOLS];
    let given = mcp_servers.iter().map(McpServer::name).filter(|name| !own.contains(name));
    // Agents match MCP names exactly, and nearly all servers and their tools are named in lower case.
    let denied = &limits.disallowed_tools;
    let is_mcp = |name: &&String| name.starts_with("mcp__") && !name.contains('(');
    let lowered = denied.iter().filter(is_mcp).map(|name| name.to_lowercase());
    let lowered = lowered.filter(|name| !denied.contains(name));
    Some(Limits {
        read_only: limits.read_only,
        is_sealed: limits.read_only && Seal::is_possible().await,
        tool_lists: limits.tool_lists().to_vec(),
        disallowed_tools: denied.iter().cloned().chain(lowered).collect(),
        servers: own.into_iter().chain(given).map(str::to_owned).collect(),
        max_turns: max_turns.map(Into::into),
    })
}

/// Creates the private folder that a plugin names, directly in `/tmp`, unless it is there. If that
/// fails, the agent reports what it lacks.
fn make_tmp_folder(name: &str) {
    let name = name.replace("${UID}", &rustix::process::geteuid().as_raw().to_string());
    if Path::new(&name).file_name() == Some(name.as_ref()) {
        let _ = std::fs::DirBuilder::new().mode(0o700).create(Path::new("/tmp").join(name));
    }
}

impl Backend {
    /// Asks the plugin how to start the agent under these limits. Fails if a limit cannot be
    /// enforced.
    pub async fn plan(&self, limits: Option<&Limits>) -> Result<Process, WorkflowError> {
        let none = Limits {
            read_only: false,
            is_sealed: false,
            tool_lists: Vec::new(),
            disallowed_tools: Vec::new(),
            servers: Vec::new(),
            max_turns: None,
        };
        let (plugin, limits) = (self.plugin().await?, limits.unwrap_or(&none));
        let all = self.variables(plugin.descriptor());
        let read =
            |name: &String| Some((name.clone(), all.get(OsStr::new(name))?.to_str()?.into()));
        let variables: Vec<_> = plugin.facts().variables.iter().filter_map(read).collect();
        let planned = plugin.plan(limits, &variables, &SALT).await;
        let planned = planned.map_err(|cut| self.unusable(&cut.to_string()))?;
        let process = planned.unwrap_or_else(|| with_no_plugin(limits)).map_err(|problem| {
            let name = &self.name;
            WorkflowError::invalid(format!(
                "backend \"{name}\" refuses the call's limits: {problem}"
            ))
        })?;
        plan::check(&process, plugin.facts()).map_err(|problem| self.unusable(&problem))?;
        Ok(process)
    }

    /// Returns the plan and seal that these limits need, or `None` if the backend's usual processes
    /// satisfy them.
    pub async fn restraint(
        self: &Arc<Self>,
        limits: &Limits,
        cwd: &Path,
        place: Place,
    ) -> Result<Option<Restraint>, WorkflowError> {
        let process = self.plan(Some(limits)).await?;
        if !limits.is_sealed {
            let is_usual = process == *self.usual_plan().await?;
            return Ok((!is_usual).then_some(Restraint { process, seal: None, run: None }));
        }
        let (backend, cwd) = (self.clone(), cwd.to_owned());
        let seal =
            blocking(move || backend.loaded_plugin().map(|it| backend.seal(it, cwd, &place)));
        Ok(Some(Restraint { process, seal: seal.await, run: None }))
    }

    /// Builds the seal for a read-only call. If the agent is a program that the plugin knows, it
    /// may write only to the state folders that the plugin declares. Any other program, or one that
    /// must be downloaded first, may write elsewhere too, so only the work folders, private paths
    /// and settings are protected from it.
    fn seal(&self, plugin: &BackendPlugin, cwd: PathBuf, place: &Place) -> Seal {
        let (descriptor, config) = (plugin.descriptor(), &self.shared.config);
        let variables = self.variables(descriptor);
        let locate = |path: &String| launch::locate(path, &variables, &config.home);
        let state = descriptor.needs.write.iter().chain(&plugin.facts().state);
        let mut writable: Vec<_> = state.filter_map(locate).collect();
        // A state folder that is also listed as settings is read-only under the seal. The agent
        // could not create it, so it is created here.
        let is_settings =
            |folder: &&String| descriptor.needs.settings.contains(&format!("{folder}/"));
        for folder in descriptor.needs.write.iter().filter(is_settings).filter_map(locate) {
            let _ = std::fs::create_dir_all(folder);
        }
        plugin.facts().tmp_folder.iter().for_each(|name| make_tmp_folder(name));
        let is_known = self.has_known_command(descriptor)
            && self.find_program(descriptor).is_ok_and(|found| !found.downloads);
        if writable.is_empty() || !is_known {
            writable.push("/".into());
        }
        let mut work = vec![cwd, config.worktrees.folder.clone()];
        work.extend(config.private_paths());
        work.extend(descriptor.needs.settings.iter().filter_map(locate));
        Seal::new(writable, work, place)
    }
}

fn with_no_plugin(limits: &Limits) -> Result<Process, String> {
    if !limits.tool_lists.is_empty() || !limits.disallowed_tools.is_empty() {
        return Err(
            "its plugin cannot take tools away from the agent. `readOnly` needs no plugin".into()
        );
    }
    if limits.read_only && !limits.is_sealed {
        return Err("its plugin cannot keep the agent from writing, and neither can this system, \
                    which has no user namespaces"
            .into());
    }
    Ok(Process { args: Vec::new(), env: Vec::new(), files: Vec::new(), modes: Vec::new() })
}
