//! The example, as its user runs it.

use std::process::Command;

#[test]
fn it_counts_with_no_agent_and_names_the_file_that_is_missing() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("a"), "one two three").unwrap();
    std::fs::write(home.path().join("b"), "four five").unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_own-runner"))
        .args(["a", "b", "c"])
        .env_clear()
        .env("HOME", home.path())
        .env("XDG_CACHE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"))
        .current_dir(home.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "Count 3 files? Yes.\nc: No such file or directory (os error 2)\n5 words, for 7 tokens\n"
    );
}
