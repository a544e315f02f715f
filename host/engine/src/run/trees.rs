//! Where each of a run's worktrees stands, by what its script has asked for and been given.
//!
//! The calls in a worktree take turns in the order that they were made, so each starts from the commit
//! that the one before it left. That holds whether the one before ran, was replayed or was reused.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use agentprism_calls::worktree::{Access, Site, Source, TreeRef};
use agentprism_core::CallIndex;
use agentprism_core::worktree::Worktree;

use crate::worktrees::KnownTrees;

const MOST_ID_BYTES: usize = 200;

#[derive(Default)]
pub struct Trees {
    /// The worktrees that the script can know of, each with the last commit that it was told of.
    /// This changes only when an outcome is delivered, so a replay reads every request as the first
    /// execution did.
    pub known: KnownTrees,
    /// Worktree records by id, including the worktrees of calls that may be reused.
    records: HashMap<String, Worktree>,
    /// The ids of the runs that made those worktrees. A worktree's id starts with its run's id.
    runs: HashSet<String>,
    /// For each family, the id of the worktree that the script now has.
    current: HashMap<String, String>,
    /// The calls in each worktree, keyed by the call that made it (its maker). A call that has
    /// ended maps to the state that it left the worktree in.
    calls: HashMap<CallIndex, BTreeMap<CallIndex, Option<TreeRef>>>,
    /// Maps the request of each call in a worktree to the worktree's maker and the call's index.
    requests: HashMap<u32, (CallIndex, CallIndex)>,
    /// The makers of the worktrees in which a result was reused.
    with_reuse: BTreeSet<CallIndex>,
}

impl Trees {
    pub fn add_record(&mut self, tree: Worktree) {
        self.runs.insert(tree.run_id.to_string());
        self.records.insert(tree.id.clone(), tree);
    }

    pub fn record(&self, id: &str) -> Option<&Worktree> {
        self.records.get(id)
    }

    pub fn note_call(&mut self, request: u32, call: CallIndex, access: &Access) {
        if let Some(maker) = access.maker(call) {
            self.requests.insert(request, (maker, call));
            self.calls.entry(maker).or_default().insert(call, None);
        }
    }

    /// Records the worktree id and tip that a call left. With no id, the call never entered its
    /// worktree.
    pub fn note_end(
        &mut self,
        request: u32,
        (id, tip): (Option<String>, Option<String>),
        is_reused: bool,
    ) {
        let Some(&(maker, call)) = self.requests.get(&request) else { return };
        self.with_reuse.extend(is_reused.then_some(maker));
        let calls = self.calls.entry(maker).or_default();
        match id {
            Some(_) => calls.insert(call, Some(TreeRef { maker, id, tip })),
            None => calls.remove(&call),
        };
    }

    /// The script has been given the call's answer.
    pub fn note_answered(&mut self, request: u32) {
        let left = self
            .requests
            .get(&request)
            .and_then(|(maker, call)| self.calls[maker].get(call)?.as_ref());
        if let Some(TreeRef { maker, id: Some(id), tip }) = left
            && let Some(tree) = self.records.get(id)
        {
            self.current.insert(tree.family().to_owned(), id.clone());
            self.known.add(*maker, Worktree { tip: tip.clone(), ..tree.clone() });
        }
    }

    pub fn of_request(&self, request: u32) -> Option<TreeRef> {
        self.requests.get(&request).map(|(maker, _)| TreeRef::made_by(*maker))
    }

    /// Fills in the commits that the call starts from and reads. Returns false if one of them depends
    /// on a call that has yet to end.
    pub fn locate(&self, call: CallIndex, access: &mut Access) -> bool {
        let sources = access.sources.iter_mut().filter_map(|source| match source {
            Source::Tree(tree) => Some(tree),
            Source::Revision { .. } => None,
        });
        let own = if let Site::In(tree) = &mut access.site { Some(tree) } else { None };
        own.into_iter().chain(sources).all(|tree| {
            match self.calls.get(&tree.maker).and_then(|calls| calls.range(..call).next_back()) {
                Some((_, left)) => left.clone().map(|left| *tree = left).is_some(),
                None => true,
            }
        })
    }

    /// For each worktree in which a result was reused, its last finished call and the state that
    /// the call left.
    pub fn with_reuse(&self) -> Vec<(CallIndex, TreeRef)> {
        let last = |maker| {
            self.calls[maker].iter().rev().find_map(|(call, left)| Some((*call, left.clone()?)))
        };
        self.with_reuse.iter().filter_map(last).collect()
    }

    /// Replaces each worktree id in the text with the worktree's commit, for hashing into an
    /// identity, because ids differ from run to run. The call's `own` worktree gets no commit,
    /// since that is compared separately.
    pub fn mask<'a>(&self, text: &'a str, own: Option<CallIndex>) -> Cow<'a, str> {
        self.replace_ids(text, |id| {
            // Leave worktrees of store format 1 alone, because their stored identities contain
            // their paths.
            let (maker, tree) = self.known.get(id).filter(|(_, tree)| tree.origin.is_some())?;
            Some(format!("<worktree {}>", if Some(maker) == own { "" } else { tree.commit() }))
        })
    }

    /// Rewrites a reused result to refer to this run's worktrees. Otherwise it could send an agent
    /// to edit an earlier run's. `own` has the ids of the worktree that the call ran in and of the
    /// one that it has now.
    pub fn translate(&self, text: &str, own: Option<(&str, &str)>) -> String {
        let successor = |id: &str| match own {
            Some((then, now)) if then == id => self.records.get(now),
            _ => self.records.get(self.current.get(self.records.get(id)?.family())?),
        };
        let mut moved = Vec::new();
        let text = self.replace_ids(text, |id| {
            let (then, now) = (self.records.get(id)?, successor(id)?);
            let half_way = then.path.with_file_name(&now.id);
            moved.extend((half_way != now.path).then_some((half_way, &now.path)));
            Some(now.id.clone())
        });
        // The folder of worktrees may have changed too.
        let relocate = |text: String, (from, to): (PathBuf, &PathBuf)| {
            text.replace(&*from.to_string_lossy(), &to.to_string_lossy())
        };
        moved.into_iter().fold(text.into_owned(), relocate)
    }

    fn replace_ids<'a>(
        &self,
        text: &'a str,
        mut replace: impl FnMut(&str) -> Option<String>,
    ) -> Cow<'a, str> {
        let starts = self.runs.iter().flat_map(|run| text.match_indices(run.as_str()));
        let (mut replaced, mut done) = (String::new(), 0);
        for start in starts.map(|(start, _)| start).collect::<BTreeSet<_>>() {
            let is_of_id =
                |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || *byte == b'-';
            let word = &text[start..]
                [..text[start..].bytes().take(MOST_ID_BYTES).take_while(is_of_id).count()];
            let mut ends =
                [word.len()].into_iter().chain(word.rmatch_indices('-').map(|(end, _)| end));
            if start >= done
                && let Some((end, new)) = ends.find_map(|end| Some((end, replace(&word[..end])?)))
            {
                replaced.extend([&text[done..start], &new]);
                done = start + end;
            }
        }
        if done == 0 { text.into() } else { (replaced + &text[done..]).into() }
    }
}

/// The commits that a located call starts from and reads, by which it is matched to an earlier one.
pub fn commits(access: &Access) -> Option<String> {
    let own = if let Site::In(tree) = &access.site { Some(tree.tip.as_deref()) } else { None };
    let read = access.sources.iter().map(|source| match source {
        Source::Tree(tree) => tree.tip.as_deref(),
        Source::Revision { commit, .. } => commit.as_deref(),
    });
    let all: Vec<_> = own.into_iter().chain(read).collect::<Option<_>>()?;
    (!all.is_empty()).then(|| all.join(" "))
}
