//! Holds Codex to a call's limits. Codex has no settings for a single session, so the limits are
//! set for its whole process.
//!
//! Codex reads files only through its shell. So a call that may not edit keeps the shell, inside a
//! sandbox of Codex's own that lets it write nothing and reach no network.

use agentprism_plugin_api::backend::{
    Backend, Failure, FailureKind, Limits, McpName, PRIVATE, Process, Session, Surroundings, Tool,
    standard,
};
use serde_json::{Map, Value, json};

pub const VARIABLES: [&str; 2] = ["CODEX_CONFIG", "NODE_OPTIONS"];
const SHELL: Tool = Tool::harmless("exec_command", &["Bash"]);
const PATCH: Tool = Tool::writing("apply_patch", &["Edit", "Write"]);
const READING: Tool = Tool::harmless("Read", &["Grep", "Glob"]);
/// The tools that a setting can turn off, each with the path of that setting.
const SWITCHED: [(Tool, &str); 3] = [
    (Tool::harmless("spawn_agent", &["Agent"]), "/agents/enabled"),
    (Tool::harmless("web_search", &["WebSearch", "WebFetch"]), "/web_search"),
    (Tool::harmless("view_image", &["Read"]), "/features/view_image"),
];
const PROFILE_MODE: &str = "permission-profile:agentprism-";
/// In this mode Codex only asks before it writes, so the mode is enough only in a sealed process.
const ASKING_MODE: &str = "read-only";

fn keeps_shell(limits: &Limits) -> bool {
    limits.allow(&SHELL)
        || (limits.allow(&READING) && !limits.deny(&SHELL) && !limits.allow(&PATCH))
}

pub fn plan(limits: &Limits, around: &Surroundings) -> Result<Process, String> {
    let users_options = around.variable("NODE_OPTIONS").unwrap_or_default();
    let options = format!("{users_options} --import \"{PRIVATE}/agentprism-output.mjs\"");
    let usual = Process::default().file("agentprism-output.mjs", include_str!("../js/output.js"));
    if !limits.are_any() {
        return Ok(usual.env("NODE_OPTIONS", options));
    }
    limits.check_names(&[&[SHELL, PATCH][..], &SWITCHED.map(|(tool, _)| tool)].concat())?;
    if !limits.tool_lists.is_empty()
        && limits.allow(&READING)
        && !limits.deny(&SHELL)
        && !keeps_shell(limits)
    {
        return Err(
            "Codex reads files only through its shell, which could write here too. Add Bash \
                    to `tools`, or leave out Edit and Write"
                .into(),
        );
    }
    let (allowed, denied) = (limits.allowed_mcp(), limits.denied_mcp());
    if allowed.iter().chain(&denied).any(|name| name.tool.is_some()) {
        return Err("Codex can be held only to whole MCP servers. Name one as mcp__SERVER".into());
    }
    if let Some(own) =
        denied.iter().find(|name| limits.servers.iter().any(|own| own == name.server))
    {
        return Err(format!("the MCP server \"{}\" is the call's own", own.server));
    }

    // The name is salted, because a project's own settings could widen a profile whose name it
    // knew.
    let profile = format!("agentprism-{}", around.salt());
    let mut settings = vec![format!("default_permissions=\"{profile}\"")];
    if limits.allow(&PATCH) {
        // This profile is never used. Codex offers a mode for it, which proves that the settings arrived.
        settings.push(format!("permissions.{profile}={{extends=\":workspace\"}}"));
    } else {
        // With no denied path, the user's rules would run commands outside the sandbox.
        let denied = format!("filesystem={{\"/{profile}\"=\"deny\"}}");
        settings.push(format!("permissions.{profile}={{extends=\":read-only\",{denied}}}"));
        settings.push("approval_policy=\"never\"".to_owned());
    }

    let servers =
        |names: &[McpName]| json!(names.iter().map(|name| name.server).collect::<Vec<_>>());
    let file = json!({
        "settings": settings,
        "servers": limits.is_closed().then(|| servers(&allowed)),
        "deniedServers": servers(&denied),
        "nodeOptions": users_options,
    });
    Ok(usual
        .file("limits.mjs", include_str!("../js/limits.js"))
        .file("limits.json", file.to_string())
        .env("CODEX_CONFIG", config(limits, around)?.to_string())
        .env("NODE_OPTIONS", format!("{options} --import \"{PRIVATE}/limits.mjs\""))
        .modes(&[&format!("{PROFILE_MODE}{}", around.salt()), ASKING_MODE]))
}

/// Returns `CODEX_CONFIG` with the barred tools turned off. The adapter gives these settings to
/// each thread, and they override all others.
fn config(limits: &Limits, around: &Surroundings) -> Result<Value, String> {
    let given = serde_json::from_str::<Map<_, _>>(around.variable("CODEX_CONFIG").unwrap_or("{}"));
    let mut config =
        given.map_err(|error| format!("CODEX_CONFIG is no JSON object: {error}"))?.into();
    let switched = SWITCHED.iter().filter(|(tool, _)| !limits.allow(tool)).map(|(_, place)| *place);
    let shell = (!keeps_shell(limits)).then_some("/features/shell_tool");
    for place in switched.chain(shell).chain(limits.is_closed().then_some("/features/apps")) {
        let setting = place.split('/').skip(1).fold(&mut config, standard::object_at);
        *setting = if place == "/web_search" { json!("disabled") } else { json!(false) };
    }
    Ok(config)
}

pub fn set_mode<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    let limits = &session.settings().limits;
    let profile = session.modes().into_iter().find(|mode| mode.starts_with(PROFILE_MODE));
    match profile {
        _ if !limits.are_any() => standard::set_mode::<B>(session),
        Some(_) if limits.allow(&PATCH) => standard::set_mode::<B>(session),
        Some(mode) => standard::switch_mode::<B>(session, Some(mode)),
        None if limits.need_the_agent() => Err(Failure::new(
            FailureKind::Unsupported,
            "the call's limits did not reach Codex. Its command must be `codex-acp`, with NODE_OPTIONS passed on",
        )),
        None if session.modes().iter().any(|mode| mode == ASKING_MODE) => {
            standard::switch_mode::<B>(session, Some(ASKING_MODE.to_owned()))
        }
        None => standard::set_mode::<B>(session),
    }
}

/// Whether the limits choose the mode, so that the call's option `mode` must not set it again.
pub fn choose_the_mode(limits: &Limits) -> bool {
    !limits.allow(&PATCH)
}
