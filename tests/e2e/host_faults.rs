//! Faults of the machine: a damaged cache, a full disk, a closed terminal, output that nobody
//! reads, and processes that have been stopped.

use std::fs;
use std::io::{PipeReader, PipeWriter};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    DaemonWorld, META, SCRIPT, Started, Terminal, World, assert_has, is_alive, wait_until,
};

/// Makes each write beyond this many 512-byte blocks of a file fail, as on a full disk.
fn disk_full_after(blocks: u32) -> String {
    format!("trap '' XFSZ; ulimit -f {blocks}")
}

fn with_own_cache() -> World {
    let world = World::new();
    let cache = world.path("cache");
    world.env("XDG_CACHE_HOME", cache.display())
}

/// The files of the compile cache that are large enough to hold code, smallest first.
fn cache_entries(world: &World) -> Vec<PathBuf> {
    let files = walkdir::WalkDir::new(world.path("cache")).into_iter().flatten();
    let mut sized: Vec<_> =
        files.map(|file| (file.metadata().unwrap().len(), file.into_path())).collect();
    sized.sort();
    sized.into_iter().filter(|(bytes, _)| *bytes > 50_000).map(|(_, path)| path).collect()
}

/// The fields of `/proc/PID/stat` after the name. The state is first, and the parent second.
fn stat(pid: &Value) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    line.rsplit_once(')').unwrap().1.split_whitespace().map(str::to_owned).collect()
}

fn parent(pid: &Value) -> Value {
    stat(pid)[1].parse().unwrap()
}

fn send(pid: &Value, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), signal)
}

/// Continues the process when dropped, so that a failing test leaves none stopped.
struct Suspended(Value);

impl Suspended {
    fn new(pid: &Value) -> Self {
        send(pid, Signal::STOP).unwrap();
        wait_until("it is stopped", || stat(pid)[0] == "T");
        Self(pid.clone())
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if is_alive(&self.0) {
            let _ = send(&self.0, Signal::CONT);
        }
    }
}

/// A pipe that is held open and never read.
struct UnreadPipe {
    _reader: PipeReader,
    writer: PipeWriter,
}

impl UnreadPipe {
    fn new() -> Self {
        let (_reader, writer) = std::io::pipe().unwrap();
        Self { _reader, writer }
    }

    fn end(&self) -> PipeWriter {
        self.writer.try_clone().unwrap()
    }

    fn wait_until_full(&self) {
        wait_until("the pipe is full", || {
            poll(&mut [PollFd::new(&self.writer, PollFlags::OUT)], Some(&Timespec::default()))
                == Ok(0)
        });
    }
}

/// Starts a run whose one call hangs, and returns the ids of its agent and of that agent's guard.
fn start_hanging(world: &World) -> (Started, Value, Value) {
    let run = world.start("return agent('@hang')", &[]);
    world.wait_for_prompts(1);
    let agent = world.agent_pids()[0].parse().unwrap();
    let guard = parent(&agent);
    (run, agent, guard)
}

#[test]
fn a_damaged_entry_of_the_compile_cache_is_replaced_and_never_run() {
    let world = with_own_cache();
    let run = || assert_eq!(world.run("return agent('@echo a')").result(), "a");
    run();
    let entry = &cache_entries(&world)[0];
    let whole = fs::read(entry).unwrap();
    let flipped = (1..6).map(|sixths| {
        let mut bytes = whole.clone();
        bytes[whole.len() * sixths / 6] ^= 1;
        bytes
    });
    for damaged in flipped.chain([whole[..whole.len() / 2].to_vec(), Vec::new()]) {
        fs::write(entry, &damaged).unwrap();
        run();
        assert!(fs::read(entry).unwrap() != damaged, "the damaged entry was kept");
    }

    let written_at = |path: &Path| path.metadata().unwrap().modified().unwrap();
    let before = written_at(entry);
    run();
    assert_eq!(written_at(entry), before, "a sound entry was compiled again");
}

#[test]
fn the_compile_cache_fills_after_a_write_that_was_cut_short() {
    let world = with_own_cache();
    world.write(SCRIPT, format!("{META}return 1"));
    let parse = ["validate", SCRIPT, "--parse-only"];
    let has_whole_entry =
        || cache_entries(&world).iter().any(|entry| entry.metadata().unwrap().len() > 1024 * 512);
    let cut_short = world.spawn_after(&disk_full_after(1024), &parse).finish();
    assert!(!has_whole_entry());
    assert_eq!(world.cli(&parse).code, Some(0));
    assert!(has_whole_entry());
    assert_has(cut_short.stderr, &["cannot keep compiled code", "File too large"]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn sighup_interrupts_a_run_as_sigterm_does() {
    let world = World::new();
    let (run, agent, _) = start_hanging(&world);
    run.signal(Signal::HUP);
    run.finish().paused("interrupted");
    assert!(!is_alive(&agent));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn sighup_ends_the_daemon_in_good_order() {
    let world = DaemonWorld::new();
    world.run_with("return agent('@hang')", &["--detach"]);
    world.wait_for_prompts(1);
    let pid = &world.daemon()["pid"];
    send(pid, Signal::HUP).unwrap();
    wait_until("it has exited", || !is_alive(pid));
    assert_has(world.daemon_log(), &["exiting, on a signal"]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_guard_that_gets_sighup_leaves_nothing_behind() {
    let world = World::new();
    let body = "await agent('@sh /usr/bin/setsid /bin/sleep 120 2>&1 & echo $! > stray.pid'); await agent('@hang')";
    let _run = world.start(body, &[]);
    world.wait_for_prompts(2);
    let stray = fs::read_to_string(world.project().join("stray.pid")).unwrap().parse().unwrap();
    let guard = parent(&world.agent_pids()[0].parse().unwrap());
    send(&guard, Signal::HUP).unwrap();
    wait_until("the guard has exited", || !is_alive(&guard));
    assert!(!is_alive(&stray));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_run_under_nohup_goes_on_through_sighup() {
    let world = World::new();
    world.write(SCRIPT, format!("{META}await agent('@wait go'); return agent('@echo done')"));
    let run = world.spawn_after("trap '' HUP", &["run", SCRIPT, "--json"]);
    world.wait_for_prompts(1);
    run.signal(Signal::HUP);
    world.write("go", "");
    assert_eq!(run.finish().result(), "done");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_signal_interrupts_a_run_whose_stderr_nobody_reads() {
    let (world, pipe) = (World::new(), UnreadPipe::new());
    let body = "for (let i = 0; i < 5000; i++) log(i + 'x'.repeat(200)); return agent('@hang')";
    world.write(SCRIPT, format!("{META}{body}"));
    let run = Started::spawn(world.command(&["run", SCRIPT, "--json"]).stderr(pipe.end()));
    pipe.wait_until_full();
    run.signal(Signal::TERM);
    run.finish().paused("interrupted");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_signal_interrupts_a_run_whose_terminal_is_frozen() {
    const CTRL_S: &str = "\x13";
    let world = World::new();
    let mut terminal = Terminal::start(&world, "await agent('@wait go'); await agent('@hang')");
    world.wait_for_prompts(1);
    terminal.type_line(CTRL_S);
    world.write("go", "");
    world.wait_for_prompts(2);
    terminal.signal(Signal::TERM);
    terminal.finish().paused("interrupted");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_signal_ends_a_run_whose_result_nobody_reads() {
    let (world, pipe) = (World::new(), UnreadPipe::new());
    world.write(SCRIPT, format!("{META}return 'x'.repeat(2_000_000)"));
    let run = Started::spawn(world.command(&["run", SCRIPT]).stdout(pipe.end()));
    pipe.wait_until_full();
    run.signal(Signal::TERM);
    let ran = run.finish();
    assert_eq!(ran.code, Some(1));
    assert_has(ran.stderr, &["cannot write to stdout: nothing is reading it"]);
    assert_eq!(world.status()["status"], "completed");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn diagnostics_that_nobody_reads_hold_up_neither_the_daemon_nor_its_exit() {
    let noisy = format!("yes noise | head -c 1000000 >&2; exec '{}'", crate::support::TEST_AGENT);
    let (world, pipe) = (DaemonWorld::of(World::new().with_shell_agent(&noisy)), UnreadPipe::new());
    let mut command = world.command(&["daemon", "run"]);
    let daemon = Started::spawn(command.env("RUST_LOG", "agentprism=debug").stderr(pipe.end()));
    wait_until("it serves", || !world.daemons().is_empty());
    let mut host = world.shim();
    assert_eq!(host.run("return agent('@echo a')")["result"], "a");
    pipe.wait_until_full();
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.finish().code, Some(0));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_signal_interrupts_a_run_whose_guard_is_stopped() {
    let world = World::new();
    let (run, agent, guard) = start_hanging(&world);
    let _suspended = Suspended::new(&guard);
    run.signal(Signal::TERM);
    run.finish().paused("interrupted");
    assert!(!is_alive(&agent) && !is_alive(&guard));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_stopped_guard_still_clears_up_after_an_owner_that_is_killed() {
    let world = World::new();
    let (run, agent, guard) = start_hanging(&world);
    let _suspended = Suspended::new(&guard);
    run.signal(Signal::KILL);
    wait_until("the agent and its guard are gone", || !is_alive(&agent) && !is_alive(&guard));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_suspended_daemon_is_named_as_the_cause_and_can_be_stopped() {
    let world = DaemonWorld::new();
    world.run_with("return agent('@hang')", &["--detach"]);
    world.wait_for_prompts(1);
    let pid = &world.daemon()["pid"];
    let _suspended = Suspended::new(pid);

    let commands: [&[&str]; 6] = [
        &["daemon", "status"],
        &["daemon", "start"],
        &["daemon", "url"],
        &["run", SCRIPT, "--detach"],
        &["repl", "-e", "1"],
        &["mcp"],
    ];
    for command in commands {
        let ran = world.cli(command);
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""), "{command:?}");
        assert_has(ran.stderr, &["is suspended", &format!("kill -CONT {pid}")]);
    }
    assert_eq!(
        world.cli(&["daemon", "status", "--json"]).json(),
        json!({"daemons": [], "silent": [{"pid": pid, "suspended": true}]})
    );

    assert_has(
        world.cli(&["daemon", "stop"]).stdout,
        &[&format!("stopped the daemon, process {pid}")],
    );
    wait_until("it has exited", || !is_alive(pid));
    assert_eq!(world.status()["status"], "paused");
}

#[test]
fn a_daemon_that_cannot_start_on_a_full_disk_says_why() {
    let world = DaemonWorld::new();
    let ran = world.spawn_after(&disk_full_after(0), &["daemon", "start"]).finish();
    assert_eq!(ran.code, Some(1));
    assert_has(ran.stderr, &["did not start", "daemon/token", "File too large"]);
    assert_eq!(world.cli(&["daemon", "start"]).code, Some(0));
}

#[test]
fn a_daemon_whose_log_cannot_be_written_still_serves() {
    let world = DaemonWorld::new();
    world.write("../home/.agentprism/workflows/daemon/token", "made-earlier");
    let ran = world.spawn_after(&disk_full_after(0), &["daemon", "start"]).finish();
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_has(ran.stdout, &[&world.daemon()["pid"].to_string()]);
}
