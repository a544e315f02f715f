//! Checks the requests that `worktree()`, `tree.diff()`, `handle.worktree` and `merge()` make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use agentprism_calls::worktree::{
    Access, MergeAction, NewTree, Site, Source, Step, TreeRef, Verdict, WORKING,
};
use agentprism_core::worktree::WorktreeKind;
use agentprism_git::Conflict;
use serde::Deserialize;
use serde_json::Value;

use super::known::{Known, KnownTrees, without_dots};
use crate::options::{self, Keys, Millis};

const MERGE: Keys = Keys {
    function: "merge()",
    supported: &["resolve", "label", "phase", "base", "setup"],
    is_closed: true,
    most_bytes: 64 << 10,
};
const WORKTREE: Keys = Keys {
    function: "worktree()",
    supported: &["label", "phase", "base", "setup", "timeoutMs", "cwd"],
    ..MERGE
};

pub struct StepWork {
    pub label: String,
    pub phase: Option<String>,
    pub step: Step,
    pub access: Access,
}

#[derive(Deserialize)]
struct Request {
    step: Named,
}

#[derive(Deserialize)]
struct Named {
    #[serde(flatten)]
    asked: Asked,
    /// The phase of the `merge()` that this step is part of.
    phase: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Asked {
    Make {
        options: Value,
    },
    /// The worktree of the session that this turn belongs to.
    Hold {
        of: Value,
    },
    Diff {
        tree: Value,
    },
    /// Commits a worktree's edits before it is merged or used as a base. For a revision it does
    /// nothing.
    Commit {
        tree: Value,
    },
    /// The worktree in which `merge()` works.
    Start {
        trees: Vec<Value>,
        options: Value,
    },
    Merge {
        into: Value,
        from: Value,
        keeps_conflict: bool,
    },
    Conclude {
        into: Value,
        from: Value,
        conflict: Conflict,
        verdict: Verdict,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    label: Option<String>,
    phase: Option<String>,
    base: Option<Value>,
    setup: Option<Setup>,
    timeout_ms: Option<Millis>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected the words of a command, as in ["npm", "ci"], or [] for none"#
)]
enum Setup {
    Words(Vec<String>),
}

/// `session` finds the worktree of a turn, by the id that its handle has.
pub fn read_step(
    input: &str,
    (known, project): (&KnownTrees, &Path),
    session: impl FnOnce(&Value) -> Option<TreeRef>,
) -> Result<StepWork, String> {
    let Request { step: Named { asked, phase } } = serde_json::from_str(input)
        .map_err(|error| format!("the request cannot be read: {error}"))?;
    let phase = phase.as_deref().and_then(options::name);
    let work = |label, step, access| StepWork { label, phase: phase.clone(), step, access };
    let in_merge = |problem| format!("merge(): {problem}");
    match asked {
        Asked::Make { options } => make(WORKTREE.read(options)?, known, project)
            .map_err(|problem| format!("worktree(): {problem}")),
        Asked::Start { trees, options } => {
            start(&trees, MERGE.read(options)?, known, project).map_err(in_merge)
        }
        Asked::Hold { of } => Ok(work(
            "worktree".to_owned(),
            Step::Make,
            session(&of).map(Access::within).unwrap_or_default(),
        )),
        Asked::Diff { tree } => {
            let known = known.named(&tree).map_err(|problem| format!("diff(): {problem}"))?;
            let step = Step::Diff { since: known.tree.base.clone() };
            Ok(work(format!("diff {}", known.tree.label), step, Access::within(known.reference())))
        }
        Asked::Commit { tree } => {
            let given = Given::of(&tree, known).ok();
            let access = given.and_then(Given::tree).map(|known| Access::within(known.reference()));
            let label = format!("commit {}", given.map_or("", Given::name));
            Ok(work(label, Step::Commit, access.unwrap_or_default()))
        }
        Asked::Merge { into, from, keeps_conflict } => {
            let (into, from) =
                (known.named(&into).map_err(in_merge)?, Given::of(&from, known).map_err(in_merge)?);
            let access =
                Access { sources: vec![from.source()], ..Access::within(into.reference()) };
            let name = from.name().to_owned();
            Ok(work(
                format!("merge {name}"),
                Step::Merge { name, action: MergeAction::Take { keeps_conflict } },
                access,
            ))
        }
        Asked::Conclude { into, from, conflict, verdict } => {
            let (into, from) =
                (known.named(&into).map_err(in_merge)?, Given::of(&from, known).map_err(in_merge)?);
            let is_id =
                |id: &&String| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            if ![&conflict.ours, &conflict.theirs, &conflict.commit].iter().all(is_id) {
                return Err(in_merge("the conflict is not one that it has met".to_owned()));
            }
            let name = from.name().to_owned();
            let label = format!("conclude {name}");
            Ok(work(
                label,
                Step::Merge { name, action: MergeAction::Conclude { conflict, verdict } },
                Access::within(into.reference()),
            ))
        }
    }
}

/// A base, or something to merge.
#[derive(Clone, Copy)]
enum Given<'a> {
    Tree(Known<'a>),
    Revision(&'a str),
}

impl<'a> Given<'a> {
    fn of(given: &'a Value, known: &'a KnownTrees) -> Result<Self, String> {
        match (known.named(given), given.as_str()) {
            (Ok(tree), _) => Ok(Self::Tree(tree)),
            (Err(_), Some(name)) if !name.trim().is_empty() && name.len() <= 512 => {
                Ok(Self::Revision(name.trim()))
            }
            (Err(problem), _) => Err(problem),
        }
    }

    fn tree(self) -> Option<Known<'a>> {
        match self {
            Self::Tree(tree) => Some(tree),
            Self::Revision(_) => None,
        }
    }

    fn name(self) -> &'a str {
        match self {
            Self::Tree(known) => &known.tree.label,
            Self::Revision(name) => name,
        }
    }

    fn source(self) -> Source {
        match self {
            Self::Tree(tree) => Source::Tree(tree.reference()),
            Self::Revision(name) => Source::revision(name),
        }
    }
}

impl Options {
    fn base<'a>(&'a self, known: &'a KnownTrees) -> Result<Option<Given<'a>>, String> {
        let base = self.base.as_ref().map(|base| Given::of(base, known)).transpose();
        base.map_err(|problem| format!("option `base`: {problem}"))
    }

    fn into_work(self, kind: WorktreeKind, folder: PathBuf, sources: Vec<Source>) -> StepWork {
        let usual = (kind == WorktreeKind::Merge).then(|| "merge".to_owned());
        let given = self.label.as_deref().and_then(options::name).or(usual);
        let new = NewTree {
            label: given.clone().unwrap_or_else(|| "worktree".to_owned()),
            folder,
            kind,
            setup: self.setup.map(|Setup::Words(words)| words),
            setup_timeout_ms: self.timeout_ms.and_then(|limit| limit.0),
        };
        StepWork {
            label: given.map_or("worktree".to_owned(), |label| format!("worktree {label}")),
            phase: self.phase.as_deref().and_then(options::name),
            step: Step::Make,
            access: Access { site: Site::New(new), sources },
        }
    }
}

fn make(options: Options, known: &KnownTrees, project: &Path) -> Result<StepWork, String> {
    let cwd = without_dots(&project.join(options.cwd.as_deref().unwrap_or_default()));
    let holding = known.holding(&cwd);
    let base = options.base(known)?.or(holding.map(Given::Tree)).unwrap_or(Given::Revision("HEAD"));
    let folder = base.tree().or(holding).map_or(cwd, |known| known.source_folder(project));
    let sources = vec![base.source()];
    Ok(options.into_work(WorktreeKind::Held, folder, sources))
}

/// Makes the worktree that `merge()` works in. By default it starts from the base of the merged
/// worktrees, so it ends up with only their work.
fn start(
    trees: &[Value],
    mut options: Options,
    known: &KnownTrees,
    project: &Path,
) -> Result<StepWork, String> {
    let all = trees.iter().map(|tree| Given::of(tree, known)).collect::<Result<Vec<_>, _>>()?;
    if all.iter().any(|given| matches!(given, Given::Revision(WORKING))) {
        return Err(format!("\"{WORKING}\" is no branch. Give it as the option `base`"));
    }
    let base = options.base(known)?;
    let ours: Vec<_> = all.iter().chain(&base).filter_map(|given| given.tree()).collect();
    if let Some(Known { tree: other, .. }) =
        ours.iter().find(|it| it.tree.git_dir != ours[0].tree.git_dir)
    {
        let first = ours[0].tree;
        return Err(format!(
            "\"{}\" is a worktree of {}, and \"{}\" is one of another repository, {}",
            first.label,
            first.origin().display(),
            other.label,
            other.origin().display()
        ));
    }
    let bases: BTreeSet<_> =
        all.iter().filter_map(|given| Some(&given.tree()?.tree.base)).collect();
    let known_commit =
        |id: &String| Source::Revision { name: id.clone(), commit: Some(id.clone()) };
    let sources = match base {
        Some(base) => vec![base.source()],
        None if bases.is_empty() => vec![Source::revision("HEAD")],
        None => bases.into_iter().map(known_commit).collect(),
    };
    let folder = ours.first().map_or(project.to_owned(), |first| first.source_folder(project));
    let usual = ours.first().map(|first| Setup::Words(first.tree.setup.clone()));
    options.setup = options.setup.or(usual);
    Ok(options.into_work(WorktreeKind::Merge, folder, sources))
}
