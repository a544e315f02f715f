//! `agentprism config` and `agentprism doctor`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agentprism_core::approval;
use agentprism_core::config::Protection;
use agentprism_core::text::counted;
use agentprism_service::view::{
    Age, Checkup, ClusterCheckup, HarnessModels, HarnessOptions, ModelFilter, Safeguards,
    WorkerCheckup, choices,
};
use agentprism_service::{Service, ServiceError};
use serde_json::{Value, json};

use crate::Exit;
use crate::terminal::{inert, print, print_json};

/// List the models, modes and options that agents offer. It sends no prompt
#[derive(clap::Args)]
pub struct ConfigArgs {
    #[command(flatten)]
    targets: Targets,
    /// Count the models by group, or with = list those that match a substring or /regex/
    #[arg(long, value_name = "FILTER", num_args = 0..=1, require_equals = true)]
    models: Option<Option<ModelFilter>>,
}

/// Check that each backend opens a session, and show the policy in force. It sends no prompt
#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    targets: Targets,
    /// Show every detail, as for a backend that is named
    #[arg(long, short)]
    verbose: bool,
}

#[derive(clap::Args)]
struct Targets {
    /// A backend, or BACKEND/MODEL [default: all]. Only one that is named may be downloaded
    #[arg(value_name = "BACKEND")]
    specs: Vec<String>,
    /// The project, whose policy applies
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    #[arg(long)]
    json: bool,
}

pub async fn config(
    service: &Service,
    ConfigArgs { targets, models }: ConfigArgs,
) -> anyhow::Result<Exit> {
    let all =
        service.harness_options(&targets.specs, &targets.cwd).await.map_err(
            |error| match error {
                ServiceError::Input(problem) if matches!(models, Some(None)) => {
                    ServiceError::Input(format!(
                        "{problem}. To filter the models, write --models=TEXT"
                    ))
                }
                other => other,
            },
        )?;
    let ok = all.iter().all(|harness| harness.probed);
    let exit = if ok { Exit::Success } else { Exit::Failure };
    let models =
        models.map(|filter| all.iter().map(|h| h.models(filter.as_ref())).collect::<Vec<_>>());
    match (models, targets.json) {
        (Some(models), true) => print_json(&json!({"harnessModels": models}))?,
        (None, true) => {
            print_json(&json!({"ok": ok, "exitCode": exit as u8, "harnessOptions": all}))?
        }
        (Some(models), false) => print_sections(models.iter().map(model_lines))?,
        (None, false) => print_sections(all.iter().map(option_lines))?,
    }
    Ok(exit)
}

/// Fails if a backend is broken or none is ready. A backend that is merely not installed counts as
/// broken only if it is named or configured. If a cluster is configured, the cluster must be ready
/// instead of a local backend.
pub async fn doctor(
    service: &Service,
    DoctorArgs { targets, verbose }: DoctorArgs,
) -> anyhow::Result<Exit> {
    let safeguards = service.safeguards(&targets.cwd).await?;
    let all = service.checkups(&targets.specs, &targets.cwd).await?;
    let cluster = match targets.specs.is_empty() {
        true => service.cluster_checkup(&targets.cwd).await?,
        false => None,
    };
    let workers = cluster.iter().flat_map(|cluster| &cluster.workers);
    let served: Vec<_> =
        workers.filter(|it| it.problem.is_none()).flat_map(|it| &it.backends).collect();
    let is_wanted = |name: &str| {
        let config = service.config();
        !targets.specs.is_empty()
            || config.backends.contains_key(name)
            || config.default_backend.as_deref() == Some(name)
                && !served.iter().any(|it| *it == name)
    };
    let is_allowed =
        |name: &str| !targets.specs.is_empty() || safeguards.policy.check_backend(name).is_ok();
    let is_broken = |checkup: &Checkup| {
        !checkup.ok
            && is_allowed(&checkup.backend_id)
            && (checkup.installed || is_wanted(&checkup.backend_id))
    };
    let is_usable = match &cluster {
        Some(cluster) => cluster.problems.is_empty(),
        None => all.iter().any(|checkup| checkup.ok),
    };
    let ok = is_usable && !all.iter().any(is_broken);
    if targets.json {
        let mut report = json!({"ok": ok, "backends": all, "safeguards": safeguards});
        cluster.inspect(|cluster| report["cluster"] = json!(cluster));
        print_json(&report)?;
    } else {
        let is_full = verbose || !targets.specs.is_empty();
        let backends = all.iter().map(|it| checkup_lines(it, is_full));
        let sections = backends
            .chain(cluster.iter().map(cluster_lines))
            .chain(safeguard_sections(&safeguards, is_full));
        let sections: Vec<_> = sections.map(indented).collect();
        print(&inert(&sections.join(if is_full { "\n\n" } else { "\n" })))?;

        let broken = all.iter().filter(|it| is_broken(it)).map(|it| it.backend_id.as_str());
        let mut to_fix: Vec<_> = broken.collect();
        to_fix.extend((cluster.is_some() && !is_usable).then_some("the cluster"));
        let Safeguards { policy, unenforced, .. } = &safeguards;
        let is_lacking = unenforced.keys().any(|part| !policy.accept_unenforced.contains(part));
        to_fix.extend((policy.confines() && is_lacking).then_some("confinement"));
        print(&match (to_fix.is_empty(), is_usable) {
            (true, true) => "\nNothing that you use needs fixing.".to_owned(),
            (true, false) => "\nTo do: install one agent, as shown above.".to_owned(),
            (false, _) => format!("\nTo do: fix {}, as shown above.", to_fix.join(", ")),
        })?;
    }
    Ok(if ok { Exit::Success } else { Exit::Failure })
}

/// A section's text, with its first line as the heading and the rest indented.
fn indented(lines: Vec<String>) -> String {
    lines.join("\n").replace('\n', "\n  ")
}

fn print_sections(sections: impl Iterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let sections: Vec<_> = sections.map(indented).collect();
    print(&inert(&sections.join("\n\n")))
}

/// Unless `is_full`, only what the user may have to act on gets a line of its own.
fn checkup_lines(checkup: &Checkup, is_full: bool) -> Vec<String> {
    let state = match checkup {
        Checkup { ok: true, .. } => "ready",
        Checkup { denied: true, .. } => "denied by the policy",
        Checkup { logged_in: Some(false), .. } => "not logged in",
        Checkup { installed: false, version: None, .. } => "not installed",
        _ => "not working",
    };
    let session = match (checkup.session_opens, checkup.logged_in) {
        (true, None) => "opens (the agent does not say whether it is logged in)",
        (true, _) => "opens",
        (false, _) => "does not open",
    };
    let version = checkup.version.as_ref().map(|version| {
        let Some((age, tested)) = checkup.version_is.zip(checkup.tested_version.as_ref()) else {
            return version.clone();
        };
        let age = match age {
            Age::Newer => "newer",
            Age::Older => "older",
        };
        format!("{version}, which is {age} than the tested {tested}")
    });
    let prices = checkup.priced_on.as_ref().map(|date| format!("as listed on {date}"));
    let network = checkup.network.as_ref().map(ToString::to_string);
    let warning = checkup.warnings.first().filter(|_| checkup.ok);
    let details = [
        ("command", checkup.command.as_deref()),
        ("confined", checkup.confined.then_some("yes")),
        ("network", network.as_deref()),
        ("version", version.as_deref()),
        ("prices", prices.as_deref().filter(|_| checkup.ok)),
        ("session", Some(session).filter(|_| checkup.installed || checkup.session_opens)),
    ];
    let is_news = is_full || checkup.installed || checkup.fix.is_none();
    let advice = [
        ("warning", warning.map(String::as_str)),
        ("problem", checkup.problem.as_deref().filter(|_| is_news)),
        ("fix", checkup.fix.as_deref()),
    ];
    let mut heading = format!("{}: {state}", checkup.backend_id);
    let program: Vec<_> =
        version.as_deref().into_iter().chain(checkup.command.as_deref()).collect();
    if !is_full && checkup.installed && !program.is_empty() {
        heading = format!("{heading} ({})", program.join(", "));
    }
    let facts = details.into_iter().filter(|_| is_full).chain(advice);
    let facts = facts.filter_map(|(name, fact)| Some(format!("{name}: {}", fact?)));
    [heading].into_iter().chain(facts).collect()
}

fn cluster_lines(
    ClusterCheckup { server, git_remote, workers, problems }: &ClusterCheckup,
) -> Vec<String> {
    let mut lines =
        vec![format!("cluster: {}", if problems.is_empty() { "ready" } else { "not working" })];
    lines.extend(server.iter().map(|server| format!("server: {server}")));
    lines.extend(git_remote.iter().map(|remote| format!("Git remote: {remote}")));
    let mut servers = BTreeMap::<_, Vec<_>>::new();
    for WorkerCheckup { name, backends, slots, busy, problem, .. } in workers {
        match problem {
            Some(problem) => lines.push(format!("worker {name}: {problem}")),
            None => backends.iter().for_each(|backend| {
                let load =
                    format!("{name} ({} of {} taken)", busy.unwrap_or(0), counted(*slots, "slot"));
                servers.entry(backend).or_default().push(load)
            }),
        }
    }
    lines.extend(servers.iter().map(|(backend, all)| format!("{backend}: {}", all.join(", "))));
    lines.extend(problems.iter().map(|problem| format!("problem: {problem}")));
    lines
}

fn safeguard_sections(
    Safeguards { policy, policy_sha256, trusts_scripts, unenforced, unused_settings, fix }: &Safeguards,
    is_full: bool,
) -> [Vec<String>; 2] {
    let mut settings = json!(policy);
    let mut of_policy =
        vec![format!("policy: {}", settings["profile"].take().as_str().unwrap_or_default())];
    settings["confine"] = policy.confines().into();
    let is_set = |name: &str, value: &Value| {
        !value.is_null()
            && (*value != json!(false) || ["confine", "network"].contains(&name))
            && (*value != json!([])
                || ["backends", "modes", "network", "plugins", "projects"].contains(&name))
    };
    let settings =
        settings.as_object().into_iter().flatten().filter(|(name, value)| is_set(name, value));
    of_policy.extend(settings.map(|(name, value)| format!("{name} = {value}")));
    of_policy.extend(
        unused_settings.iter().map(|name| {
            format!("[plugins.{name}] has no effect, since no such plugin is installed")
        }),
    );
    of_policy.extend(is_full.then(|| format!("SHA-256: {policy_sha256}")));
    of_policy.extend(
        trusts_scripts
            .then(|| format!("{} approves all that a script asks for", approval::VARIABLE)),
    );

    let heading = if unenforced.is_empty() {
        "this system can enforce all of it, as a trial has shown"
    } else {
        "this system cannot enforce all of it"
    };
    let parts = Protection::ALL.iter().filter(|part| is_full || unenforced.contains_key(*part));
    let parts = parts.map(|part| match unenforced.get(part) {
        None => format!("{part}: enforced"),
        Some(why) if policy.accept_unenforced.contains(part) => {
            format!("{part}: not enforced, which you accept: {why}")
        }
        Some(why) => format!("{part}: not enforced, so a confined process will not start: {why}"),
    });
    let fix = fix.iter().map(|fix| format!("fix: {fix}"));
    [of_policy, [format!("confinement: {heading}")].into_iter().chain(parts).chain(fix).collect()]
}

fn option_lines(harness: &HarnessOptions) -> Vec<String> {
    let model = harness.model.as_ref().map(|model| format!("/{model}")).unwrap_or_default();
    let mut lines = vec![format!("{}{model}", harness.backend_id)];
    lines.extend(harness.error.as_ref().map(|error| format!("not probed: {error}")));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let has_mode_option = harness.options.iter().any(|option| option["category"] == "mode");
    if let Some(modes) = harness.modes["availableModes"].as_array().filter(|_| !has_mode_option) {
        let ids: Vec<_> = modes.iter().map(|mode| text(&mode["id"])).collect();
        let default =
            harness.default_mode_id.clone().unwrap_or(text(&harness.modes["currentModeId"]));
        lines.push(format!("mode = {default}  ({})", ids.join(", ")));
    }
    lines.extend(harness.options.iter().map(|option| {
        let offer = match (&option["choiceSummary"], choices(option)) {
            (Value::Null, _) if option["type"] == "boolean" => "true, false".to_owned(),
            (Value::Null, all) => all.into_iter().map(|c| c.value).collect::<Vec<_>>().join(", "),
            (summary, _) => format!("{} choices: {}", summary["total"], text(&summary["expand"])),
        };
        format!("{} = {}  ({offer})", text(&option["id"]), text(&option["currentValue"]))
    }));
    lines
}

fn model_lines(models: &HarnessModels) -> Vec<String> {
    let name = &models.backend_id;
    let total = counted(models.total, "model");
    let (heading, mut lines): (_, Vec<_>) = match (&models.error, &models.filter) {
        (Some(error), _) => (format!("not probed: {error}"), Vec::new()),
        (None, Some(_)) => {
            let specs = models.matches.iter().map(|id| format!("{name}/{id}"));
            (format!("{} of {total}", models.match_count), specs.collect())
        }
        (None, None) => {
            (total, models.groups.iter().map(|g| format!("{}: {}", g.group, g.count)).collect())
        }
    };
    lines.insert(0, format!("{name}: {heading}"));
    lines.extend(
        (models.omitted_matches > 0).then(|| format!("and {} more", models.omitted_matches)),
    );
    lines
}
