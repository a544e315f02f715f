//! What a plugin of either kind says of itself, and the settings that its user gives it.
//!
//! ```
//! use agentprism_plugin_api::manifest::{About, Setting};
//!
//! fn about() -> About {
//!     About::default()
//!         .setting(Setting::host("url", "The tracker's address.").required())
//!         .setting(Setting::secret("token", "TRACKER_TOKEN", "An API token."))
//! }
//! ```

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/plugin",
        world: "plugin",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

pub use self::bindings::agentprism::plugin::settings::get as setting;
pub use self::bindings::exports::agentprism::plugin::manifest::{About, Kind, Setting};

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for About {
    fn default() -> Self {
        Self { version: None, homepage: None, settings: Vec::new() }
    }
}

impl About {
    /// Adds a key that the user can set under `[plugins.NAME]`.
    pub fn setting(mut self, setting: Setting) -> Self {
        self.settings.push(setting);
        self
    }

    #[doc(hidden)]
    pub fn or_of_package(self, version: &str, homepage: &str) -> Self {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Self {
            version: self.version.or(given(version)),
            homepage: self.homepage.or(given(homepage)),
            ..self
        }
    }
}

impl Setting {
    /// Any text.
    pub fn text(name: &str, description: &str) -> Self {
        let (name, description) = (name.to_owned(), description.to_owned());
        Self { name, description, kind: Kind::Text, is_required: false }
    }

    /// An address, to whose origin a tool may send requests.
    pub fn host(name: &str, description: &str) -> Self {
        Self { kind: Kind::Host, ..Self::text(name, description) }
    }

    /// A value that comes from a variable, and that the host hides in all that it stores.
    pub fn secret(name: &str, variable: &str, description: &str) -> Self {
        Self { kind: Kind::Secret(variable.to_owned()), ..Self::text(name, description) }
    }

    /// Makes the setting required: the plugin cannot be used until it has a value.
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_manifest {
    ($about:expr) => {
        const _: () = {
            struct Manifest;

            impl $crate::manifest::bindings::exports::agentprism::plugin::manifest::Guest for Manifest {
                fn describe() -> $crate::manifest::About {
                    $about.or_of_package(env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_HOMEPAGE"))
                }
            }

            $crate::export_as!(manifest, Manifest);
        };
    };
}
