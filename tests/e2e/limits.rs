//! `readOnly` and the lists of tools. What each real agent does under them is tested on that agent.

use serde_json::json;

use crate::support::{World, assert_has};

#[test]
fn a_limit_that_cannot_hold_is_refused_before_any_prompt() {
    for (options, cause) in [
        ("model: 'claude', tools: ['Raed']", "Raed"),
        ("model: 'gemini', disallowedTools: ['Bsah']", "Bsah"),
        ("model: 'claude', tools: ['Bash(ls)']", "Bash(ls)"),
        ("model: 'codex', disallowedTools: ['Bash(rm:*)']", "Bash(rm:*)"),
        ("model: 'claude', bashCommandClamp: ['Bash(ls)']", "bashCommandClamp"),
        ("model: 'test', tools: ['Read']", "cannot take tools away"),
        ("model: ['claude', 'test'], tools: ['Read']", "cannot take tools away"),
        ("model: 'test', tools: [].join()", "cannot take tools away"),
        ("model: 'claude', agentType: 'reader', tools: ['Read', 'Bsh']", "Bsh"),
        ("model: 'test', agentType: 'singular'", "cannot take tools away"),
        ("model: 'test', agentType: 'misspelt'", "Did you mean `tools`"),
        ("model: 'test', agentType: 'denying'", "cannot take tools away"),
        ("readOnly: 'yes'", "readOnly"),
        ("tools: 7", "tools"),
    ] {
        let world = World::new();
        for (name, line) in [
            ("reader", "tools: Read"),
            ("singular", "tool: Read"),
            ("denying", "deniedTools: Bash"),
            ("misspelt", "toosl: Read"),
        ] {
            world.write(&format!(".claude/agents/{name}.md"), format!("---\n{line}\n---\nA role."));
        }
        let ran = world.run(&format!("return agent('@write made', {{ {options} }})"));
        assert_ne!(ran.code, Some(0), "{options}");
        assert_has(format!("{}{}", ran.stdout, ran.stderr), &[cause]);
        assert_eq!(world.prompts().len(), 0, "{options}");
    }
}

#[test]
fn a_call_and_its_definition_may_have_other_names_for_a_tool() {
    let world = World::new();
    world.write(".agentprism/agents/a.md", "---\ntools: Read, Task, fetch\n---\nA role.");
    let tools = "['Read', 'Agent', 'WebFetch', 'Edit']";
    world
        .run(&format!("await agent('a', {{ model: 'claude', agentType: 'a', tools: {tools} }})"))
        .completed();
    let opened = world.received("session/new").pop().unwrap();
    let options = &opened["params"]["_meta"]["claudeCode"]["options"];
    assert_eq!(options["tools"], json!(["Read", "WebFetch", "Agent"]), "{opened}");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_read_only_agent_reads_the_project_and_cannot_write_there_while_the_next_can() {
    let world = World::new().env("PATH", "/usr/bin:/bin");
    world.write("note", "a heron");
    let body = "const readOnly = true;
        return [await agent('@try cat note', { readOnly }), await agent('@try touch made', { readOnly }),
                await agent('@try rm note', { readOnly }), await agent('@try touch free')]";
    let said = world.run_with(body, &["--permissions", "allow"]).result();
    assert_has(&said[0], &["a heron"]);
    let files = ["note", "made", "free"].map(|name| world.project().join(name).exists());
    assert_eq!(files, [true, false, true], "{said}");
}

#[test]
fn a_task_that_looks_like_a_command_reaches_the_agent_as_text() {
    let world = World::new();
    for task in ["/logout fails", "  /init", "$skill", "!ls"] {
        world.forget_prompts();
        world.cli(&["repl", "-e", &format!("await agent('codex', {})", json!(task))]);
        let [prompt] = &world.prompts()[..] else { panic!("{:?}", world.prompts()) };
        assert!(prompt.contains(task.trim()), "{prompt}");
        assert!(!prompt.trim_start().starts_with(['/', '$', '!']), "{prompt}");
    }
}

#[test]
fn a_run_that_began_when_limits_were_ignored_still_resumes() {
    let world = World::new();
    let body =
        "const said = await agent('a', { _____: ['Raed'] }); await checkpoint('Go?'); return said";
    world.run(body).paused("checkpoint_required");
    world.sql("UPDATE admissions SET script = replace(script, '_____', 'tools')");
    assert_eq!(world.resume(&["--answer", "1=true"]).result(), "ok");
    assert_eq!(world.prompts().len(), 1);
}
