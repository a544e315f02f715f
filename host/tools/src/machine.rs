//! Carries out a tool plugin's requests to the machine, checking each against the plugin's grant.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::approval::{Decision, quoted, quoted_all};
use agentprism_core::config::{CommandPattern, Config, HostPattern};
use agentprism_core::paths;
use agentprism_git::{self as git, Repository};
use agentprism_process::confine::{Roots, Seal};
use agentprism_sandbox::tool::{
    Change, ChangedFile, Command, Fault, HttpRequest, HttpResponse, Machine, Needs, Output,
    ToolPlugin,
};
use async_trait::async_trait;
use url::Url;

use crate::http::PrivateAddress;
use crate::origins::WebOrigin;
use crate::{Caller, commands, files, http};

const READ_ONLY: &str = "the call is read-only";

pub struct Granted {
    needs: Needs,
    origins: Vec<WebOrigin>,
    commands: Vec<CommandPattern>,
}

impl Granted {
    pub fn new(plugin: &ToolPlugin) -> Result<Self, String> {
        let needs = &plugin.descriptor.needs;
        let configured = plugin.configured_hosts().into_iter().map(|url| Ok(WebOrigin::of(url)));
        let origins = needs.hosts.iter().map(|host| WebOrigin::parse(host)).chain(configured);
        Ok(Self {
            origins: origins.collect::<Result<_, _>>()?,
            commands: needs
                .commands
                .iter()
                .map(|text| text.clone().try_into())
                .collect::<Result<_, _>>()?,
            needs: needs.clone(),
        })
    }
}

/// The `Machine` that a plugin sees during one call.
pub struct Host {
    granted: Arc<Granted>,
    caller: Caller,
    config: Arc<Config>,
    folder: PathBuf,
    roots: Roots,
}

fn denied(subject: String, reason: impl Into<String>) -> Fault {
    Fault::Denied { subject, reason: reason.into() }
}

/// Runs `work` on a blocking thread. `action` names the work in an error.
async fn perform<T: Send + 'static>(
    action: String,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let done = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    done.map_err(|error| Fault::Failed(format!("cannot {action}: {error}")))
}

impl Host {
    pub fn new(granted: Arc<Granted>, caller: Caller, config: Arc<Config>) -> Self {
        let roots = Roots::new(&granted.needs.read, &granted.needs.write, &caller.place, &config);
        let roots = roots.under(&caller.policy, &caller.place, &config);
        let folder = paths::resolve(&caller.place.folder().unwrap_or("/".into()));
        Self { granted, caller, config, folder, roots }
    }

    fn resolve(&self, path: &str) -> PathBuf {
        paths::resolve(&paths::expand(path, &self.folder, &self.config.home))
    }

    fn readable(&self, path: &str) -> Result<PathBuf, Fault> {
        let resolved = self.resolve(path);
        self.roots
            .check_read(&resolved)
            .map_err(|why| denied(format!("reading {}", quoted(path)), why))?;
        Ok(resolved)
    }

    /// The size limit for a file or a response, which must fit in the plugin's memory with room to
    /// spare.
    fn most_bytes(&self) -> usize {
        self.config.limits.plugin_memory_bytes.get() / 8
    }
}

#[async_trait]
impl Machine for Host {
    async fn read_file(&self, path: String) -> Result<Vec<u8>, Fault> {
        let (resolved, most_bytes) = (self.readable(&path)?, self.most_bytes());
        perform(format!("read {path}"), move || files::read(&resolved, most_bytes)).await
    }

    async fn write_file(&self, path: String, contents: Vec<u8>) -> Result<(), Fault> {
        let resolved = self.resolve(&path);
        let writable = if self.caller.is_read_only { Err(READ_ONLY) } else { Ok(()) };
        writable
            .and_then(|()| self.roots.check_write(&resolved))
            .map_err(|why| denied(format!("writing {}", quoted(&path)), why))?;
        perform(format!("write {path}"), move || files::write(&resolved, &contents)).await
    }

    async fn list_files(&self, folder: String) -> Result<Vec<String>, Fault> {
        let (resolved, private) = (self.readable(&folder)?, self.config.private_paths());
        perform(format!("list {folder}"), move || files::list(&resolved, private)).await
    }

    async fn changed_files(&self, base: String) -> Result<Vec<ChangedFile>, Fault> {
        let (folder, git) = (self.readable(".")?, self.caller.git.clone());
        let worktree = self.caller.place.own_worktree().cloned();
        perform(format!("compare the project with {base}"), move || {
            let checkout = worktree
                .map_or_else(|| git.repository(&folder), |tree| Repository::inside(&git, &tree));
            let checkout = checkout.map_err(io::Error::other)?;
            let (top, changes) = (paths::resolve(&checkout.top), checkout.changes_since(&base));
            let describe = |(path, change): (PathBuf, git::Change)| {
                let path =
                    top.join(path).strip_prefix(&folder).ok()?.to_string_lossy().into_owned();
                let change = match change {
                    git::Change::Added => Change::Added,
                    git::Change::Modified => Change::Modified,
                    git::Change::Deleted => Change::Deleted,
                };
                Some(ChangedFile { path, change })
            };
            Ok(changes.map_err(io::Error::other)?.into_iter().filter_map(describe).collect())
        })
        .await
    }

    async fn http(&self, request: HttpRequest) -> Result<HttpResponse, Fault> {
        let url = Url::parse(&request.url).map_err(|error| {
            Fault::Failed(format!("{} is no URL: {error}", quoted(&request.url)))
        })?;
        let origin = url.origin().ascii_serialization();
        let subject = format!("a request to {origin}");
        let origins = &self.granted.origins;
        if !origins.iter().any(|origin| origin.covers(&url)) {
            return Err(denied(subject, format!("the plugin was granted {origins:?}")));
        }
        let ceiling = self.caller.policy.network.as_ref();
        if let Some(ceiling) =
            ceiling.filter(|it| !HostPattern::of_url(&url).is_some_and(|to| it.allows(&to)))
        {
            return Err(denied(subject, format!("the policy's network is {ceiling}")));
        }
        if request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
            return Err(denied(subject, "it may not set the header Host"));
        }
        let (most_bytes, config) = (self.most_bytes(), self.config.clone());
        let may_be_private = origins.iter().any(|origin| origin.is_exactly(&url));
        let send = move || match http::send(
            &url,
            request,
            may_be_private,
            most_bytes,
            &config.environment,
        ) {
            Err(error) if error.is::<PrivateAddress>() => {
                Ok(Err(denied(subject, error.to_string())))
            }
            sent => sent.map(Ok).map_err(io::Error::other),
        };
        perform(format!("reach {origin}"), send).await?
    }

    async fn run(&self, asked: Command) -> Result<Output, Fault> {
        let Command { words: command, cwd, stdin, .. } = &asked;
        let (subject, policy) = (format!("running {}", quoted_all(command)), &self.caller.policy);
        let of_policy = policy.commands.iter().filter(|_| self.granted.needs.policy_commands);
        let mut allowed = self.granted.commands.iter().chain(of_policy);
        let Some(pattern) = allowed.find(|pattern| pattern.matches(command)) else {
            return Err(denied(
                subject,
                match self.granted.needs.policy_commands {
                    true => CommandPattern::how_to_allow(command),
                    false => format!("the plugin was granted {:?}", self.granted.needs.commands),
                },
            ));
        };
        let folder = self.resolve(cwd);
        if !self.caller.place.top().is_some_and(|top| folder.starts_with(paths::resolve(top))) {
            return Err(denied(subject, format!("its cwd {} is outside the project", quoted(cwd))));
        }
        let mut launch = commands::prepare(&asked, folder, &self.caller, &self.config)?;
        if self.caller.is_read_only {
            if !Seal::is_possible().await {
                let reason =
                    format!("{READ_ONLY}, and this system cannot keep a command from writing");
                return Err(denied(subject, reason));
            }
            launch.seal(&Seal::default());
        }
        let rights = if policy.confines() { "confined" } else { "with the user's rights" };
        let pattern = quoted(String::from(pattern.clone()));
        self.caller
            .observer
            .decided(Decision::grant(format!("running {pattern}"), vec![rights.to_owned()]));
        commands::run(launch, stdin, self.caller.observer.clone())
            .await
            .map_err(|error| Fault::Failed(format!("cannot run {}: {error}", command[0])))
    }
}
