//! `agentprism repl`.

use rustix::process::Signal;

use crate::support::{DaemonWorld, Terminal, World, assert_has};

#[test]
fn one_cell_runs_from_a_flag_or_a_pipe_in_the_workspace_of_the_tool() {
    let world = DaemonWorld::new();
    world.shim().value("const name = 'shared'");
    let run = |code: &str| {
        let ran = world.cli(&["repl", "-e", code]);
        (ran.code.unwrap(), ran.stdout)
    };
    assert_eq!(
        run("console.log(name); await sleep(200); await agent('@echo hi')"),
        (0, "shared\nhi\n".to_owned())
    );
    assert_eq!(run("throw 'no'"), (1, "Uncaught no\n".to_owned()));
    assert_eq!(run("const go = await checkpoint('Go?')"), (4, "checkpoint c2: Go?\n".to_owned()));

    let file =
        world.write("cell.js", "\u{feff}checkpoint.answer('c2', 'on')\r\nawait sleep(0)\r\ngo\r\n");
    let piped =
        world.command(&["repl"]).stdin(std::fs::File::open(file).unwrap()).output().unwrap();
    assert_has(String::from_utf8(piped.stdout).unwrap(), &["\non\n"]);
    assert_has(world.cli(&["repl", "--cwd", "missing", "-e", "1"]).usage_error(), &["missing"]);
}

#[test]
fn a_terminal_continues_an_open_line_and_interrupts_a_cell() {
    let world = DaemonWorld::new();
    let mut terminal = Terminal::command(&world, &["repl"]);
    terminal.expect(&["Ctrl-D"]);
    for line in ["function add(a, b) {", "  return a + b", "}", "await agent('@wait never')"] {
        terminal.type_line(line);
    }
    world.wait_for_prompts(1);
    terminal.signal(Signal::INT);
    terminal.type_line("await agent(`@echo ${add(20, 22)}`)");
    world.wait_for_prompts(2);
    let ran = terminal.leave();
    assert_has(&ran.stdout, &["was interrupted", "42\n"]);
    assert!(!ran.stdout.contains("SyntaxError") && ran.code == Some(0), "{ran:?}");
}

#[test]
fn a_sleep_keeps_an_idle_daemon_alive() {
    let world = DaemonWorld::of(World::new().env("AGENTPRISM_DAEMON_IDLE_TTL_MS", 1000));
    world.cli(&["repl", "-e", "void sleep(4000).then(() => agent('later'))"]);
    world.wait_for_prompts(1);
    assert_eq!(world.tasks(), ["later"]);
}
