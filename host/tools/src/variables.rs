//! The environment variables that a tool may not set for a command.
//!
//! The policy allows a command by its words. A variable that makes the program load or start
//! another program would let any allowed command run anything.

use agentprism_core::LabelGlob;
use agentprism_core::approval::quoted;
use agentprism_sandbox::tool::Fault;

/// Patterns of denied names. Names are compared in upper case, since npm and others accept either
/// case.
const DENIED: &str = "*PATH *_HOME *_OPTIONS *_OPTS *OPT *FLAGS *_PROXY *_CONFIG *_COMMAND *PAGER *EDITOR \
    AGENTPRISM_* BASH* BUNDLE_* BUN_* CARGO_ALIAS_* CARGO_BUILD_* CARGO_REGISTR* CARGO_TARGET_*_* CMAKE_* \
    COREPACK_* DENO_* DOCKER_* DOTNET_* DYLD_* GEM_* GIT_* GLIBC_* GOENV GOPROXY GOROOT GOTOOLCHAIN LD_* LESS* \
    LUA_* MAKE* NPM_CONFIG_* OPENSSL_* PERL* PHP* PIP_* PNPM_* PYTEST_* PYTHON* RUBY* RUSTC* RUSTDOC* RUSTUP_* \
    SSH_* SUDO_* UV_* XDG_* YARN_* AR BROWSER CC CXX ENV HOME IFS LD PS4 SHELL SHELLOPTS VIRTUAL_ENV VISUAL ZDOTDIR";

/// These match a pattern above, and only change what a program prints or how it hashes.
const HARMLESS: [&str; 4] =
    ["PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONUNBUFFERED", "PYTHONUTF8"];

pub fn check(variables: &[(String, String)]) -> Result<(), Fault> {
    for (name, value) in variables {
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || value.contains('\0') {
            return Err(Fault::Failed(format!(
                "{} cannot be set. A name has only letters, digits and _, and a value has no zero byte",
                quoted(name)
            )));
        }
        let upper = name.to_uppercase();
        let matches = |pattern| LabelGlob::new(pattern).matches(&upper);
        if DENIED.split_whitespace().any(matches) && !HARMLESS.contains(&&*upper) {
            return Err(Fault::Denied {
                subject: format!("setting {name}"),
                reason: format!(
                    "it can make a program start another. Run the command as `env {name}=VALUE …`, and allow that under `commands`"
                ),
            });
        }
    }
    Ok(())
}
