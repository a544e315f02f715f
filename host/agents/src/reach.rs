//! What a confined agent is given: its backend's `permissions`, and what its plugin says that it
//! needs.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::Path;

use agentprism_core::config::{HostPattern, Network, Permissions, Policy};
use agentprism_core::file;
use agentprism_sandbox::backend::{BaseUrlFile, Descriptor, Facts, Provider};
use regex::Regex;

use crate::backend::{Backend, Program};
use crate::launch;

const MOST_SETTINGS_BYTES: usize = 4 << 20;

pub struct Reach {
    pub permissions: Permissions,
    /// The paths of the agent's own settings, which it must not change.
    pub settings: Vec<String>,
    /// The hosts of the base URLs that the user has configured.
    pub configured_hosts: Vec<HostPattern>,
}

impl Backend {
    /// The plugin's facts, if the backend is the user's own. A script's backend gets only what its
    /// approval showed, whatever its plugin asks for.
    pub fn granted_facts(&self) -> Option<&Facts> {
        self.loaded_plugin()
            .map(|it| it.facts())
            .filter(|_| matches!(self.program, Program::Configured))
    }

    fn providers(&self) -> impl Iterator<Item = &Provider> {
        let is_on = |name: &String| {
            let value = self.config.env.get(name).map(OsStr::new).or(self
                .shared
                .config
                .environment
                .get(name));
            value.is_some_and(|value| !["", "0", "false"].iter().any(|off| value == *off))
        };
        let all = self.granted_facts().into_iter().flat_map(|facts| &facts.providers);
        all.filter(move |provider| provider.when_set.as_ref().is_none_or(is_on))
    }

    /// The backend's `permissions`, plus the variables that its plugin needs. [`Self::reach`] adds
    /// the paths and the hosts, which depend on those variables.
    pub fn visible_variables(&self, descriptor: &Descriptor) -> Permissions {
        let mut permissions = self.config.permissions.clone().unwrap_or_else(Permissions::usual);
        if self.granted_facts().is_some() {
            permissions.env.extend_from_slice(&descriptor.needs.env);
            permissions.env.extend(self.providers().flat_map(|provider| &provider.env).cloned());
        }
        permissions
    }

    /// Works out all that the confined agent may reach. This reads files.
    pub fn reach(&self, descriptor: &Descriptor, policy: &Policy) -> Reach {
        let (mut permissions, needs) = (self.visible_variables(descriptor), &descriptor.needs);
        let (variables, home) = (self.variables(descriptor), &self.shared.config.home);
        let place = |path: &String| match path.starts_with('$') {
            true => {
                launch::locate(path, &variables, home).map(|it| it.to_string_lossy().into_owned())
            }
            false => Some(path.clone()),
        };
        let settings: Vec<_> = needs.settings.iter().filter_map(place).collect();
        let Some(facts) = self.granted_facts() else {
            return Reach { permissions, settings, configured_hosts: Vec::new() };
        };
        let of_providers = self.providers().flat_map(|provider| &provider.read);
        permissions.read.extend(needs.read.iter().chain(of_providers).filter_map(place));
        permissions.write.extend(needs.write.iter().chain(&facts.state).filter_map(place));

        let variable = |name: &str| variables.get(OsStr::new(name)).map(|value| &**value);
        let of_variable = |name: &String| variable(name)?.to_str().map(str::to_owned);
        let mut urls: Vec<_> = facts.base_url_variables.iter().filter_map(of_variable).collect();
        for BaseUrlFile { path, key, blank } in &facts.base_url_files {
            let Some(file) = launch::locate(path, &variables, home) else { continue };
            if let Some(text) = blank {
                // Errors are ignored: either the file exists, or the agent cannot create it either.
                let _ = file.parent().map(fs::create_dir_all);
                let _ =
                    fs::File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes()));
            }
            urls.extend(values_in(&file, key));
            // Protect the file, or the agent could choose which hosts its next process may reach.
            permissions.deny_write.push(file.as_path().into());
        }
        let configured_hosts: Vec<_> =
            urls.iter().filter_map(|url| HostPattern::of_url(&url.trim().parse().ok()?)).collect();
        let own = self.providers().flat_map(|provider| &provider.hosts);
        let own = own.filter_map(|host| launch::fill(host, "", variable)?.to_str()?.parse().ok());
        let own = own.chain(configured_hosts.iter().cloned());
        let is_usual = self.config.permissions.is_none();
        permissions.network = match permissions.network {
            Network::Hosts(listed) => Network::Hosts(listed.into_iter().chain(own).collect()),
            Network::Any if is_usual && policy.is_strict() && !facts.providers.is_empty() => {
                Network::Hosts(own.collect())
            }
            other => other,
        };
        Reach { permissions, settings, configured_hosts }
    }

    /// Says why the agent cannot reach a model, if its network is closed.
    pub fn lacks_network(&self, reach: &Reach, policy: &Policy) -> Option<String> {
        let is_closed = policy.limit_network(reach.permissions.network.clone()).is_closed();
        let cause = match reach.permissions.network.is_closed() {
            true => {
                "its `permissions` grant no `network`. Once they are given, a key that they lack grants nothing. Add `network = []` for its provider alone, a list of further hosts, or `network = true`"
            }
            false => "the policy's `network` allows none of its hosts",
        };
        (is_closed && self.granted_facts().is_some())
            .then(|| format!("it cannot reach a model, because {cause}"))
    }
}

/// The string values of `key` in a settings file. One pattern covers JSON, JSON with comments, and
/// TOML.
fn values_in(file: &Path, key: &str) -> Vec<String> {
    let pattern = format!(r#"\b{}["']?\s*[:=]\s*["']([^"']+)["']"#, regex::escape(key));
    let (Ok(text), Ok(pattern)) = (file::read(file, MOST_SETTINGS_BYTES), Regex::new(&pattern))
    else {
        return Vec::new();
    };
    let lines =
        text.lines().filter(|line| !["#", "//"].iter().any(|it| line.trim_start().starts_with(it)));
    lines.flat_map(|line| pattern.captures_iter(line)).map(|found| found[1].to_owned()).collect()
}
