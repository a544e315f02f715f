//! Starts a plugin's crate, with a copy of the SDK and the WIT, which are not published.

use std::path::Path;
use std::{fs, io};

use agentprism_sandbox::plugins::{Plugins, World};
use include_dir::{Dir, include_dir};

use crate::ServiceError;

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/scaffold/sdk");

/// The plugin takes the folder's name.
pub fn scaffold(folder: &Path, world: World) -> Result<(), ServiceError> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    Plugins::check_name(&name).map_err(ServiceError::Input)?;
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(ServiceError::Input(format!("{} is not empty", folder.display())));
    }
    let source = match world {
        World::Backend => include_str!("../../scaffold/backend.rs.in"),
        World::Tool => include_str!("../../scaffold/tool.rs.in"),
    };
    let files = [
        ("Cargo.toml", include_str!("../../scaffold/plugin.toml")),
        ("sdk/Cargo.toml", include_str!("../../scaffold/sdk.toml")),
        ("src/lib.rs", source),
        (".gitignore", "/target\n"),
    ];
    let write = || {
        ["sdk", "src"].iter().try_for_each(|inner| fs::create_dir_all(folder.join(inner)))?;
        SDK.extract(folder.join("sdk"))?;
        files.iter().try_for_each(|(path, text)| {
            fs::write(
                folder.join(path),
                text.replace("{name}", &name).replace("{version}", env!("CARGO_PKG_VERSION")),
            )
        })
    };
    write().map_err(|error: io::Error| {
        ServiceError::Input(format!("cannot write {}: {error}", folder.display()))
    })
}
