//! The built-ins that depend on a locale, in workflows and in the REPL.

use serde_json::{Value, json};

use crate::support::{McpClient, World, assert_has};

const DATES: &str =
    "const day = new Date('2026-09-06T20:04:05Z'), early = new Date('2026-03-01T00:07Z');";

/// Each expression, with the text of the value that Node 22 gives for it in UTC.
const VALUES: &[(&str, &str)] = &[
    ("(0.256).toLocaleString('en-US', { style: 'percent' })", "26%"),
    ("(0.0145).toLocaleString('en', { style: 'percent', maximumFractionDigits: 1 })", "1.5%"),
    ("(1.005).toLocaleString('en-US', { maximumFractionDigits: 2 })", "1.01"),
    ("(999.9995).toLocaleString()", "1,000"),
    ("(1e21).toLocaleString()", "1,000,000,000,000,000,000,000"),
    ("(1e-7).toLocaleString('en-US', { minimumFractionDigits: 8 })", "0.00000010"),
    ("[-0, -0.0001, NaN, -Infinity].toLocaleString()", "-0,-0,NaN,-∞"),
    ("(1234.5).toLocaleString('en-US', { useGrouping: false })", "1234.5"),
    ("(7).toLocaleString(undefined, { minimumIntegerDigits: 2 })", "07"),
    ("(-1234.5).toLocaleString('en-US', { style: 'currency', currency: 'USD' })", "-$1,234.50"),
    ("(5).toLocaleString(['en-gb'], { style: 'currency', currency: 'USD' })", "US$5.00"),
    ("(2n ** 64n).toLocaleString()", "18,446,744,073,709,551,616"),
    ("[0.5, null, [2n]].toLocaleString('en-US', { style: 'percent' })", "50%,,200%"),
    ("Float64Array.of(0.5, 20).toLocaleString('en-US', { style: 'percent' })", "50%,2,000%"),
    ("day.toLocaleString()", "9/6/2026, 8:04:05 PM"),
    ("early.toLocaleDateString()", "3/1/2026"),
    ("early.toLocaleTimeString()", "12:07:00 AM"),
    ("day.toLocaleDateString('en-CA', { timeZone: 'UTC' })", "2026-09-06"),
    ("day.toLocaleString('en-CA')", "2026-09-06, 8:04:05 p.m."),
    ("early.toLocaleString('en-GB')", "01/03/2026, 00:07:00"),
    ("day.toLocaleString('sv-SE')", "2026-09-06 20:04:05"),
    ("day.toLocaleString('default', { month: 'long' })", "September"),
    ("day.toLocaleDateString('en-US', { month: 'short', day: '2-digit' })", "Sep 06"),
    ("day.toLocaleDateString('en-GB', { dateStyle: 'medium' })", "6 Sept 2026"),
    ("day.toLocaleString('en', { dateStyle: 'full' })", "Sunday, September 6, 2026"),
    (
        "day.toLocaleString('en', { dateStyle: 'short', timeStyle: 'long' })",
        "9/6/26, 8:04:05 PM UTC",
    ),
    (
        "day.toLocaleString('en', { month: 'long', day: 'numeric', hour: 'numeric' })",
        "September 6 at 8 PM",
    ),
    ("day.toLocaleTimeString('en-US', { hour12: false })", "20:04:05"),
    ("early.toLocaleTimeString('en-GB', { hour: 'numeric', minute: '2-digit' })", "0:07"),
    ("new Date(NaN).toLocaleDateString()", "Invalid Date"),
    ("'v10'.localeCompare('v9', 'de', { numeric: true })", "1"),
    ("'a'.localeCompare('Á', undefined, { sensitivity: 'base' })", "0"),
    ("'a'.localeCompare('A', 'en', { caseFirst: 'upper' })", "1"),
    ("'a\\0b'.localeCompare('ab')", "0"),
    ("'ı'.localeCompare('j')", "-1"),
    ("'straße'.toLocaleUpperCase('de-DE')", "STRASSE"),
    ("'TITLE'.toLocaleLowerCase()", "title"),
];

/// Each expression, with a part of the `RangeError` that it throws.
const REFUSALS: &[(&str, &str)] = &[
    ("day.toLocaleDateString('en-CA', { timeZone: 'Asia/Tokyo' })", r#"timeZone: "Asia/Tokyo""#),
    ("day.toLocaleTimeString('en-US', { timezone: 'UTC' })", "the option timezone"),
    ("day.toLocaleString('sv-SE', { month: 'long' })", r#"{"month":"long"} in sv-SE"#),
    ("day.toLocaleString('en-US', { year: 'numeric', day: 'numeric' })", "the combination"),
    ("(1).toLocaleString('en-US', { notation: 'compact' })", "the option notation"),
    ("(1).toLocaleString('en-US', { style: 'currency', currency: 'JPY' })", r#"currency: "JPY""#),
    ("(1).toLocaleString('en-US', { maximumFractionDigits: -1 })", "maximumFractionDigits: -1"),
    ("(1).toLocaleString('de-DE', { style: 'percent' })", r#"the locale "de-DE""#),
    ("(1).toLocaleString('en_US')", r#""en_US" is not a locale"#),
    ("[1n].toLocaleString('en-US', { style: 'unit' })", r#"style: "unit""#),
    ("'a'.localeCompare('b', 'de', { collation: 'phonebk' })", "the option collation"),
];

/// An expression for an array with the text of each case's value or error.
fn all_cases() -> String {
    let cases = VALUES.iter().chain(REFUSALS).map(|(code, _)| format!("() => {code}"));
    let cases = Vec::from_iter(cases).join(",\n");
    format!(
        "[{cases}].map((f) => {{ try {{ return String(f()) }} catch (e) {{ return String(e) }} }})"
    )
}

#[track_caller]
fn check(results: &Value) {
    for (index, (code, expected)) in VALUES.iter().enumerate() {
        assert_eq!(results[index], *expected, "{code}");
    }
    for (index, (_, part)) in REFUSALS.iter().enumerate() {
        assert_has(results[VALUES.len() + index].as_str().unwrap(), &["RangeError: ", part]);
    }
}

#[test]
fn a_workflow_gets_the_value_that_node_gives_or_an_error_that_names_the_option() {
    let outcome = World::new().run(&format!("{DATES} return {}", all_cases())).completed();
    check(&outcome["result"]);
    assert!(!outcome["warnings"].to_string().contains("locale"), "{outcome}");
}

#[test]
fn the_repl_gets_the_same_values_errors_and_warnings() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value(DATES);
    check(&server.json(&all_cases()));
    let reply = server.eval("(1234.5).toLocaleString('de-DE')");
    assert_eq!(reply["result"], "1,234.5");
    assert_has(&reply["output"], &["warn: ", "de-DE"]);
}

#[test]
fn an_unknown_locale_with_no_options_falls_back_with_one_warning() {
    let body = "const texts = [1234.5, new Date(0)].map((value) => value.toLocaleString('de-DE'));
        return [...texts, 'i'.toLocaleUpperCase('tr'), 'ä'.localeCompare('z', 'sv')]";
    let outcome = World::new().run(body).completed();
    assert_eq!(outcome["result"], json!(["1,234.5", "1/1/1970, 12:00:00 AM", "I", -1]));
    let warnings = outcome["warnings"].as_array().unwrap();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert_has(&warnings[0], &["test.js:2:", "toLocaleString()", "de-DE", "en-US"]);
    assert_has(&warnings[1], &["test.js:3:", "toLocaleUpperCase()"]);
    assert_has(&warnings[2], &["test.js:3:", "localeCompare()"]);
}
