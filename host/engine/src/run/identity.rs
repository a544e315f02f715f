//! A call's identity, by which it is matched to the same call of an earlier execution.
//!
//! It is a hash of the prompt, a dot, and a hash of all else that could change the answer. A call
//! with `meta` or `promptMeta` has a third hash, of those. Stores hold identities, so an option that
//! is added later must be left out while it is unset.
//!
//! The patterns here name every field, so that a new one does not compile until it has been placed.

use std::path::Path;

use agentprism_calls::Relation;
use agentprism_calls::worktree::{Access, Site};
use agentprism_core::agent::{Prompt, Setup, ToolLimits, TurnRequest};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::tool::ToolCall;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::calls::{AgentWork, ToolWork, Work};
use super::trees::Trees;
use crate::places::Places;

/// Stored identities encode `readOnly` as this list of denied tools, and `tools: []` as `NO_TOOL`.
const READ_ONLY: [&str; 6] = ["Edit", "MultiEdit", "NotebookEdit", "Write", "delete", "move"];
const NO_TOOL: &str = "(none)";

struct Parts<'a> {
    prompt: &'a str,
    rest: Value,
    cwd: Option<&'a Path>,
    meta: Option<Value>,
}

/// Computes a call's identity. The commits that it sees in worktrees are known only later, so they
/// are compared separately.
pub fn of((work, access): (&Work, &Access), places: &Places, trees: &Trees) -> String {
    let own = if let Site::In(tree) = &access.site { Some(tree.maker) } else { None };
    let Parts { prompt, mut rest, cwd, mut meta } = match work {
        Work::Checkpoint(asked) => {
            let Checkpoint {
                prompt,
                kind,
                choices,
                label: _,
                default: _,
                headless: _,
                timeout_ms: _,
            } = &**asked;
            let rest = json!({"checkpoint": kind, "choices": choices});
            Parts { prompt, rest, cwd: None, meta: None }
        }
        Work::Tool(ToolWork { call, project, may_reuse: _ }) => {
            let ToolCall {
                name,
                input,
                label: _,
                timeout_ms: _,
                worktree: _,
                is_confined: _,
                is_for_agent: _,
                is_read_only: _,
            } = &**call;
            let mut rest = json!({"input": input});
            if own.is_some() {
                rest["worktree"] = true.into();
            }
            Parts { prompt: name, rest, cwd: Some(project), meta: None }
        }
        Work::Worktree(work) => {
            let cwd = if let Site::New(new) = &access.site { Some(&*new.folder) } else { None };
            Parts { prompt: work.name(), rest: work.input(access), cwd, meta: None }
        }
        Work::Agent(work) => of_turn(work, &access.site),
    };
    places.make_original(&mut rest);
    if let Some(cwd) = cwd {
        rest["cwd"] = places.original_path(cwd).to_string_lossy().into();
    }
    meta.iter_mut().for_each(|meta| places.make_original(meta));
    let hash = |text: &str| hex::encode(&Sha256::digest(&*trees.mask(text, own))[..16]);
    let hashes = [rest].into_iter().chain(meta).map(|mut value| {
        value.sort_all_objects();
        format!(".{}", hash(&value.to_string()))
    });
    hash(&places.original_text(prompt)) + &hashes.collect::<String>()
}

fn of_turn<'a>(work: &'a AgentWork, site: &Site) -> Parts<'a> {
    let AgentWork {
        request,
        link,
        after,
        fallback,
        alternatives,
        retries: _,
        may_reuse: _,
        may_be_followed: _,
    } = work;
    let TurnRequest { setup, prompt, role, notes: _, key: _, routing: _ } = &**request;
    let Prompt { text, images, meta: prompt_meta } = prompt;
    let Setup {
        backend,
        model,
        mode,
        effort,
        config_options,
        schema,
        cwd,
        mcp_servers,
        host_tools,
        meta,
        limits: ToolLimits { read_only, tools, disallowed_tools, combined_lists },
        max_turns,
        standing_answers: _,
        base_instructions,
        developer_instructions,
        label: _,
        timeout_ms: _,
        stall_ms: _,
    } = setup;
    let mut rest = json!({
        "backend": backend,
        "model": model,
        "mode": mode,
        "effort": effort,
        "configOptions": config_options,
        "schema": schema.as_ref().and_then(|schema| schema.get().parse::<Value>().ok()),
        "worktree": match site {
            Site::Nowhere => json!(false),
            Site::New(_) => json!(true),
            Site::In(_) => json!("existing"),
        },
    });
    let stand_in =
        fallback.iter().filter(|route| route.model.is_some() || route.backend != *backend);
    let denied = READ_ONLY.into_iter().filter(|_| *read_only);
    let denied = denied.chain(disallowed_tools.iter().map(String::as_str));
    let is_fork = link.relation == Relation::Fork;
    for (key, list) in [
        ("images", json!(images)),
        ("mcpServers", json!(mcp_servers)),
        ("hostTools", json!(host_tools)),
        ("role", json!(role.as_slice())),
        (
            "tools",
            if *tools == Some(Vec::new()) {
                json!([NO_TOOL])
            } else {
                json!(tools.as_deref().unwrap_or_default())
            },
        ),
        ("disallowedTools", json!(denied.collect::<Vec<_>>())),
        ("toolLists", json!(combined_lists)),
        ("maxTurns", json!(max_turns.as_slice())),
        ("alternatives", json!(alternatives)),
        ("fallback", stand_in.map(|route| json!([route.backend, route.model])).collect()),
        ("baseInstructions", json!(base_instructions.as_slice())),
        ("developerInstructions", json!(developer_instructions.as_slice())),
        (if is_fork { "forkOf" } else { "after" }, json!(after.as_slice())),
    ] {
        if list != json!([]) {
            rest[key] = list;
        }
    }
    let meta = (!(meta.is_empty() && prompt_meta.is_empty())).then(|| json!([meta, prompt_meta]));
    Parts { prompt: text, rest, cwd: Some(cwd), meta }
}

/// Whether a stored identity matches. This compares a prefix, because store format 1 has no third
/// hash.
pub fn is_recorded_as(identity: &str, recorded: &str) -> bool {
    identity.starts_with(recorded)
}

pub fn have_same_prompt(identity: &str, other: &str) -> bool {
    identity.split('.').next() == other.split('.').next()
}
