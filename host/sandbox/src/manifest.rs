//! Hosts the `plugin` world: what a plugin says of itself, and the values of its settings.

use std::collections::BTreeMap;

use agentprism_core::approval::quoted;
use agentprism_core::config::{Environment, PluginSettings, SettingValue};
use agentprism_core::secrets;
use url::{Host, Url};
use wasmtime::Store;
use wasmtime::component::{HasSelf, InstancePre, Linker};

use self::bindings::agentprism::plugin::settings;
use self::bindings::exports::agentprism::plugin::manifest;
pub use self::manifest::{About, Kind, Setting};
use crate::limits::enter;
use crate::wasi::Instance;

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/plugin", exports: { default: async } });
}

/// The shortest secret that a setting may have. Redacting a shorter one would garble ordinary
/// words.
pub(crate) const LEAST_SECRET_BYTES: usize = 4;

/// By the setting's name.
pub type Values = BTreeMap<String, String>;

impl<H: Send> settings::Host for Instance<H> {
    fn get(&mut self, name: String) -> Option<String> {
        self.settings.get(&name).cloned()
    }
}

pub(crate) fn add_to_linker<H: Send + 'static>(
    linker: &mut Linker<Instance<H>>,
) -> wasmtime::Result<()> {
    settings::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

pub(crate) async fn read<H: Send + 'static>(
    linked: &InstancePre<Instance<H>>,
    mut store: Store<Instance<H>>,
) -> wasmtime::Result<About> {
    if linked.component().get_export_index(None, "agentprism:plugin/manifest@0.1.0").is_none() {
        return Ok(About { version: None, homepage: None, settings: Vec::new() });
    }
    let instance = linked.instantiate_async(&mut store).await?;
    let manifest = manifest::GuestIndices::new(linked)?.load(&mut store, &instance)?;
    let about = manifest.call_describe(enter(&mut store)).await;
    about.map_err(|error| store.data().explain(error).into())
}

impl About {
    /// Checks the user's settings against those that the plugin declares, and returns their values.
    /// It also registers the secret ones, so that they are redacted from then on.
    pub fn values(
        &self,
        plugin: &str,
        given: &PluginSettings,
        environment: &Environment,
    ) -> Result<Values, String> {
        let table = format!("[plugins.{plugin}] in ~/.agentprism/config.toml");
        if let Some(name) =
            given.keys().find(|name| self.settings.iter().all(|it| it.name != **name))
        {
            let known = Vec::from_iter(self.settings.iter().map(|setting| quoted(&setting.name)));
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            return Err(format!(
                "{table} has the unknown key {}. The plugin's settings are: {known}",
                quoted(name)
            ));
        }
        let mut values = Values::new();
        for setting in &self.settings {
            let value = setting.value(given.get(&setting.name), environment, &table);
            let value = value.map_err(|problem| {
                format!(
                    "the setting {} of plugin {} {problem}",
                    quoted(&setting.name),
                    quoted(plugin)
                )
            })?;
            values.extend(value.map(|value| (setting.name.clone(), value)));
        }
        Ok(values)
    }

    /// The addresses that the user has given for the plugin's `host` settings.
    pub fn hosts(&self, values: &Values) -> Vec<Url> {
        let hosts = self.settings.iter().filter(|setting| matches!(setting.kind, Kind::Host));
        hosts.filter_map(|setting| values.get(&setting.name)?.parse().ok()).collect()
    }
}

impl Setting {
    fn value(
        &self,
        given: Option<&SettingValue>,
        environment: &Environment,
        table: &str,
    ) -> Result<Option<String>, String> {
        let (name, about) = (&self.name, quoted(&self.description));
        let read =
            |variable: &str| environment.get(variable).map(|it| it.to_string_lossy().into_owned());
        let (value, remedy) = match (given, &self.kind) {
            (Some(SettingValue::Text(_)), Kind::Secret(variable)) => {
                return Err(format!(
                    "is a secret, so no file may hold it. Set the variable {variable}, or name another with {name} = {{ env = \"NAME\" }}"
                ));
            }
            (Some(SettingValue::Variable(variable)), _) | (None, Kind::Secret(variable)) => {
                (read(variable), format!("Set the variable {variable}"))
            }
            (Some(SettingValue::Text(text)), _) => {
                (Some(text.clone()), format!("Give it under {table}"))
            }
            (None, _) => (None, format!("Give it under {table}")),
        };
        let Some(value) = value.filter(|value| !value.trim().is_empty()) else {
            return if self.is_required {
                Err(format!("is missing ({about}). {remedy}"))
            } else {
                Ok(None)
            };
        };
        match self.kind {
            Kind::Text => Ok(Some(value)),
            Kind::Host => address(value.trim()).map(Some),
            Kind::Secret(_) if value.trim().len() < LEAST_SECRET_BYTES => Err(format!(
                "is a secret of under {LEAST_SECRET_BYTES} bytes, which cannot be hidden"
            )),
            Kind::Secret(_) => {
                secrets::learn_declared(value.trim());
                Ok(Some(value.trim().to_owned()))
            }
        }
    }
}

/// Normalises a `host` setting to an address with a scheme and no trailing `/`.
fn address(given: &str) -> Result<String, String> {
    let text = if given.contains("://") { given.to_owned() } else { format!("https://{given}") };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.host_str().is_some_and(|host| !host.contains('*'))
            // The URL parser reads a bare number such as `8080` as an IPv4 address.
            && !matches!(url.host(), Some(Host::Ipv4(address)) if !text.contains(&address.to_string()))
    };
    match text.parse().ok().filter(is_plain) {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => {
            Err("must be one address with no login in it, such as https://acme.example.com"
                .to_owned())
        }
    }
}
