//! Builds the guests and wraps each as a component.
//!
//! They target `wasm32-unknown-unknown`, so they import no WASI. With the same compilers, the
//! bytes do not depend on where the checkout, the target folder or Cargo's home is.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use wit_component::ComponentEncoder;

use crate::sources;
use crate::workspace::{cargo, members, root};

const TARGET: &str = "wasm32-unknown-unknown";
const OUTPUT: &str = "host/sandbox/components";
const FIXTURES: &str = "tests/fixtures/plugins";
/// The compiler of the committed components. `.ci/components` installs it.
const PINNED_RUSTC: &str = "rustc 1.96.0";

pub fn run(check: bool) -> anyhow::Result<()> {
    let root = root()?;
    let guests = members("plugins")?;
    let built = build(&root, &guests)?;

    let mut files = vec![(root.join(sources::RECORD), sources::hash()?.into_bytes())];
    for guest in &guests {
        files.push((root.join(OUTPUT).join(format!("{guest}.wasm")), component(&built, guest)?));
    }
    for (path, bytes) in files {
        if std::fs::read(&path).is_ok_and(|committed| committed == bytes) {
            continue;
        }
        if check {
            bail!("{} differs from a rebuild: run `cargo xtask components`", path.display());
        }
        std::fs::write(&path, bytes).with_context(|| path.display().to_string())?;
    }
    Ok(())
}

/// Builds the test guests that have no fixture yet. An existing fixture is never rebuilt, since it
/// stands for the plugins that users have already built.
pub fn fixtures() -> anyhow::Result<()> {
    let root = root()?;
    let path = |guest: &str| root.join(FIXTURES).join(format!("{guest}.wasm"));
    let mut guests = members("tests/plugins")?;
    guests.retain(|guest| !path(guest).exists());
    ensure!(!guests.is_empty(), "every guest in tests/plugins has its file in {FIXTURES}");
    let built = build(&root, &guests)?;
    guests.iter().try_for_each(|guest| Ok(std::fs::write(path(guest), component(&built, guest)?)?))
}

fn component(built: &Path, guest: &str) -> anyhow::Result<Vec<u8>> {
    let module = std::fs::read(built.join(format!("agentprism_plugin_{guest}.wasm")))?;
    let component = ComponentEncoder::default().validate(true).module(&module)?.encode()?;
    println!("{guest}: {} bytes", component.len());
    Ok(component)
}

/// Returns the folder that holds the core modules.
fn build(root: &Path, guests: &[String]) -> anyhow::Result<PathBuf> {
    let rustc = env::var_os("AGENTPRISM_WASM_RUSTC").unwrap_or("rustc".into());
    let version = Command::new(&rustc).arg("--version").output().context("cannot run rustc")?;
    if !version.stdout.starts_with(PINNED_RUSTC.as_bytes()) {
        eprintln!(
            "note: this is not {PINNED_RUSTC}, so the components will work but differ from CI's"
        );
    }

    let target_dir = root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    // A folder of its own, since two compilers would otherwise evict each other's build scripts.
    let target_dir = target_dir.join("guests");
    let cargo_home = env::var_os("CARGO_HOME").context("run this through cargo")?;
    let aliases = [(root, "/src"), (Path::new(&cargo_home), "/cargo"), (&target_dir, "/target")];
    let remaps =
        aliases.map(|(path, alias)| format!("--remap-path-prefix={}={alias}", path.display()));
    let clang = ["clang-19", "clang"].into_iter().find(|name| runs(name));
    let archiver = ["llvm-ar-19", "llvm-ar"].into_iter().find(|name| runs(name));

    let status = cargo()?
        .args(["build", "--locked", "--profile", "guest", "--target", TARGET])
        .args(guests.iter().map(|guest| format!("--package=agentprism-plugin-{guest}")))
        .env("RUSTC", rustc)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", remaps.join("\x1f"))
        .env("CC_wasm32_unknown_unknown", clang.context("QuickJS needs clang")?)
        .env("AR_wasm32_unknown_unknown", archiver.context("QuickJS needs llvm-ar")?)
        .env("CC_SHELL_ESCAPED_FLAGS", "1")
        .env(
            "CFLAGS_wasm32_unknown_unknown",
            format!("'-ffile-prefix-map={}=/target'", target_dir.display()),
        )
        .status()?;
    ensure!(status.success(), "the guests did not build. They need Rust's {TARGET} target");
    Ok(target_dir.join(TARGET).join("guest"))
}

fn runs(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}
