//! Starts a plugin's folder, with a copy of the SDK and the WIT, which are not published.

use std::path::Path;
use std::{fs, io};

use agentprism_sandbox::plugins::Plugins;
use include_dir::{Dir, File, include_dir};

use crate::ServiceError;

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/scaffold/sdk");
static JAVASCRIPT: Dir = include_dir!("$CARGO_MANIFEST_DIR/scaffold/js");

#[derive(Clone, Copy, PartialEq)]
pub enum Template {
    RustBackend,
    RustTool,
    JavaScriptTool,
}

/// The plugin takes the folder's name.
pub fn scaffold(folder: &Path, template: Template) -> Result<(), ServiceError> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    Plugins::check_name(&name).map_err(ServiceError::Input)?;
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(ServiceError::Input(format!("{} is not empty", folder.display())));
    }
    let rust = |source| {
        vec![
            ("Cargo.toml", include_str!("../../scaffold/plugin.toml")),
            ("sdk/Cargo.toml", include_str!("../../scaffold/sdk.toml")),
            ("src/lib.rs", source),
            (".gitignore", "/target\n"),
        ]
    };
    let files = match template {
        Template::RustBackend => rust(include_str!("../../scaffold/backend.rs.in")),
        Template::RustTool => rust(include_str!("../../scaffold/tool.rs.in")),
        Template::JavaScriptTool => {
            let text = |path| SDK.get_file(path).and_then(File::contents_utf8).unwrap_or_default();
            let own = JAVASCRIPT.files().chain(JAVASCRIPT.dirs().flat_map(Dir::files));
            let own = own.filter_map(|file| file.path().to_str().zip(file.contents_utf8()));
            let more = [
                ("wit/deps/tool/tool.wit", text("wit/tool/tool.wit")),
                ("wit/deps/plugin/plugin.wit", text("wit/plugin/plugin.wit")),
                (".gitignore", "/node_modules\n*.wasm\n"),
            ];
            own.chain(more).collect()
        }
    };
    let write = || {
        for (path, text) in files {
            let text =
                text.replace("{name}", &name).replace("{version}", env!("CARGO_PKG_VERSION"));
            folder.join(path).parent().map(fs::create_dir_all).transpose()?;
            fs::write(folder.join(path), text)?;
        }
        if template == Template::JavaScriptTool { Ok(()) } else { SDK.extract(folder.join("sdk")) }
    };
    write().map_err(|error: io::Error| {
        ServiceError::Input(format!("cannot write {}: {error}", folder.display()))
    })
}
