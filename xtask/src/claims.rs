//! Checks that each test which `docs/reference/security.md` cites exists.

use std::fs::read_to_string;

use crate::workspace::root;

#[test]
fn every_claim_names_a_test() {
    let root = root().unwrap();
    let page = read_to_string(root.join("docs/reference/security.md")).unwrap();
    let cited: Vec<_> = page.split('`').filter_map(|code| code.rsplit_once("::")).collect();
    assert!(!cited.is_empty());
    for (file, test) in cited {
        let path = format!("tests/e2e/{}.rs", file.replace("::", "/"));
        let tests = read_to_string(root.join(path)).unwrap();
        assert!(tests.contains(&format!("]\nfn {test}()")), "{file}::{test}");
    }
}
