//! What a script or an agent wrote cannot drive the terminal, in any view.

use crate::support::{DaemonWorld, META, SCRIPT, Terminal, assert_has};
use crate::worktrees::project;

#[test]
fn escape_codes_are_shown_as_text_in_every_view() {
    let (world, _repository) = project();
    let world = DaemonWorld::of(world);
    let body = r"
        const bad = (place) => `\x1b]0;${place}\x07\x9b2J\b`;
        phase(bad('phase'));
        log(bad('log'));
        const prompt = [`@sh echo '${bad('diff')}' > kept.txt`, `@tool ${bad('tool')}`, `@echo ${bad('answer')}`];
        await agent(prompt.join('\n'), { label: bad('label'), isolation: 'worktree' });
        if (args) throw bad('error');
        await checkpoint(bad('question'), { headless: 'pause' });
        return bad('result');";
    world.write(SCRIPT, META.replace("\"test\"", r"'\x1b]0;name\x07'") + body);
    let shows = |args: &[&str], places: &[&str]| {
        let shown = Terminal::transcript(&world, args);
        assert!(!shown.contains(['\x1b', '\x07', '\x08', '\u{9b}']), "{args:?}: {shown:?}");
        places.iter().for_each(|place| assert_has(&shown, &[&format!("]0;{place}")]));
    };

    shows(&["run", SCRIPT], &["name", "phase", "log", "label", "question"]);
    let run = &world.latest_run();
    shows(&["status", run], &["name", "phase", "log", "label", "answer", "question"]);
    shows(&["resume", run, "--answer", "1=true"], &["result"]);
    shows(&["runs"], &["name"]);
    shows(&["watch", run], &["phase", "log", "label", "question"]);
    shows(&["result", run], &["result"]);
    shows(&["result", run, "--json"], &["result"]);
    shows(&["events", run], &["log", "tool"]);
    shows(&["worktrees"], &["label"]);
    shows(&["worktrees", "diff", run], &["diff"]);
    shows(&["isolate", run], &["label"]);
    shows(&["validate", SCRIPT], &["phase"]);
    shows(&["run", SCRIPT, "--args", "true"], &["error"]);
    shows(&["repl", "--eval", r"console.log('\x1b]0;cell\x07')"], &["cell"]);
}
