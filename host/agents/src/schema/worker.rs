//! The schema checker's own `main`, and the order in which it looks for an answer.

use std::io::Write;
use std::process::ExitCode;

use agentprism_core::json;
use agentprism_core::schema::Mismatch;
use agentprism_core::text::truncate;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

use super::coerce::coerce;
use super::extract::values_in;
use super::object_form::WRAPPER_KEY;
use super::syntax::broken_in;
use super::{Candidates, Question, Subject, Verdict, unmatchable};

/// The first argument of the binary when it runs as the schema checker.
pub const CHECKER_MODE: &str = "__check-schema";

const MEMORY_BYTES: u64 = 2 << 30;
const MOST_PROBLEMS: usize = 8;

pub fn serve_checker() -> ExitCode {
    // Where the system has no such limits, the host's time limit still holds.
    for (resource, most) in [(Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let served = std::io::stdin().lines().try_for_each(|line| {
        let verdict = judge(serde_json::from_str(&line?)?);
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&verdict)?)
    });
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub(super) fn judge(Question { schema, subject }: Question) -> Verdict {
    let schema = serde_json::from_str(schema.get()).unwrap_or_default();
    match (compile(&schema), subject) {
        (Err(error), _) => Verdict::Invalid(describe(&error)),
        (Ok(_), Subject::SchemaAlone) => Verdict::Valid(Value::Null),
        (Ok(validator), Subject::SchemaForAnswers) => {
            match unmatchable::reason(&schema, validator.draft()) {
                Some(why) => {
                    Verdict::Invalid(format!("no answer can match it: {}", truncate(&why, 400)))
                }
                None => Verdict::Valid(Value::Null),
            }
        }
        (Ok(validator), Subject::Value(json)) => match json.get().parse().unwrap_or_default() {
            value if validator.is_valid(&value) => Verdict::Valid(Value::Null),
            value => problems(&validator, &value),
        },
        (Ok(validator), Subject::Mismatches(json)) => {
            let value = json.get().parse().unwrap_or_default();
            let errors = validator.iter_errors(&value).take(MOST_PROBLEMS);
            Verdict::Valid(errors.map(|error| serde_json::json!(mismatch(&error))).collect())
        }
        (Ok(validator), Subject::Answer(answer)) => find_answer(&validator, &answer),
    }
}

/// A `$ref` can name only a part of the same schema.
pub(super) fn compile(schema: &Value) -> Result<Validator, ValidationError<'static>> {
    let options = || jsonschema::options().offline().should_validate_formats(false);
    options().build(schema).or_else(|error| match schema.get("$schema") {
        // Schemas in the wild often use the older forms, such as an array of `items`.
        None => options().with_draft(Draft::Draft7).build(schema).map_err(|_| error),
        Some(_) => Err(error),
    })
}

/// Tries the agent's own channel, then each JSON value in its final message.
fn find_answer(validator: &Validator, answer: &Candidates) -> Verdict {
    let unwrap = |mut input: Value| match input.get_mut(WRAPPER_KEY) {
        Some(inner) if answer.is_wrapped => inner.take(),
        _ => input,
    };
    let native =
        answer.value.as_deref().and_then(|json| serde_json::from_str(json).ok()).map(unwrap);
    // A model that was shown the wrapped schema may include the wrapper object in its text.
    let written = values_in(&answer.text).into_iter().flat_map(|value| {
        let is_wrapper =
            answer.is_wrapped && value.as_object().is_some_and(|fields| fields.len() == 1);
        [value.get(WRAPPER_KEY).filter(|_| is_wrapper).cloned(), Some(value)]
    });
    let first_written = usize::from(native.is_some());
    let mut values: Vec<Value> = native.into_iter().chain(written.flatten()).collect();
    if values.iter().any(json::is_too_deep) {
        return Verdict::Invalid(format!(
            "- it is nested more than {} levels deep",
            json::MOST_DEPTH
        ));
    }
    let broken = broken_in(&answer.text);
    let exact = values.iter().position(|value| validator.is_valid(value));
    if let Some(found) =
        exact.or_else(|| values.iter_mut().position(|value| coerce(validator, value)))
    {
        // The model's later word is its final one, so an earlier draft must not stand in for it.
        let fields = || values[found].as_object().into_iter().flat_map(|draft| draft.keys());
        let mut last_words = broken.iter().filter(|text| text.is_last && found >= first_written);
        if let Some(revision) = last_words.find(|text| fields().any(|name| text.sets(name))) {
            return Verdict::Invalid(format!("- {}", revision.describe()));
        }
        let later = values.get(first_written..found).unwrap_or_default();
        return match later.iter().position(|value| is_revision(value, &values[found])) {
            Some(at) => {
                let mut last = values.swap_remove(first_written + at);
                match coerce(validator, &mut last) {
                    true => Verdict::Valid(last),
                    false => problems(validator, &last),
                }
            }
            None => Verdict::Valid(values.swap_remove(found)),
        };
    }
    // Report on the largest JSON text, even if it does not parse, since it was most likely meant as
    // the answer.
    let size = |value: &&Value| value.to_string().len();
    let nearest = values.iter().max_by_key(size);
    let broken = broken.iter().max_by_key(|broken| broken.text().len());
    match (broken.filter(|it| nearest.is_none_or(|value| it.text().len() > size(&value))), nearest)
    {
        (Some(broken), _) => Verdict::Invalid(format!("- {}", broken.describe())),
        (None, Some(nearest)) => problems(validator, nearest),
        (None, None) => Verdict::Invalid("- it holds no JSON value".to_owned()),
    }
}

/// Whether `later` gives one of the draft's fields a different value. A JSON Schema that the model
/// merely quotes does not count.
fn is_revision(later: &Value, draft: &Value) -> bool {
    let is_schema = later["type"] == "object" && later["properties"].is_object();
    let mut fields = draft.as_object().into_iter().flatten();
    !is_schema && fields.any(|(name, value)| later.get(name).is_some_and(|other| other != value))
}

fn problems(validator: &Validator, value: &Value) -> Verdict {
    let errors = validator.iter_errors(value).take(MOST_PROBLEMS);
    Verdict::Invalid(
        errors.map(|error| format!("- {}", describe(&error))).collect::<Vec<_>>().join("\n"),
    )
}

fn describe(error: &ValidationError) -> String {
    let path = error.instance_path().as_str();
    format!("at {}: {}", if path.is_empty() { "the root" } else { path }, mismatch(error).problem)
}

fn mismatch(error: &ValidationError) -> Mismatch {
    let shown = truncate(&error.instance().to_string(), 80).into_owned();
    Mismatch {
        path: error.instance_path().into_iter().map(|step| step.to_string()).collect(),
        missing: match error.kind() {
            ValidationErrorKind::Required { property } => property.as_str().map(str::to_owned),
            _ => None,
        },
        problem: truncate(&error.masked_with(shown).to_string(), 400).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn verdict(schema: &Value, text: &str) -> Verdict {
        let answer = Candidates { value: None, is_wrapped: false, text: text.to_owned() };
        judge(Question { schema: to_raw_value(schema).unwrap(), subject: Subject::Answer(answer) })
    }

    fn counter() -> Value {
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
    }

    #[test]
    fn the_answer_is_found_in_prose_and_fences() {
        for text in [
            r#" {"n": 2} "#,
            "Here it is:\n```json\n{\"n\": 2}\n```\nSee [1].",
            r#"A draft {"n": 1}, a stray {brace and at last {"n": 2}."#,
            r#"{"n": "2"}"#,
        ] {
            assert_eq!(verdict(&counter(), text), Verdict::Valid(json!({"n": 2})), "{text}");
        }
    }

    #[test]
    fn a_part_of_a_broken_answer_is_not_taken_for_the_whole() {
        let cut_off = r#"{"n": 9, "parts": [{"n": 1}, {"n": 2}"#;
        let trailing_comma = r#"{"n": 9, "parts": [{"n": 1},], "more": {"n": 2}}"#;
        for text in [cut_off, trailing_comma, r#"{"wrapper": {"n": 1}}"#] {
            assert!(matches!(verdict(&counter(), text), Verdict::Invalid(_)), "{text}");
        }
    }

    #[test]
    fn brackets_in_prose_are_no_answer() {
        let list = json!({"type": "array", "items": {"type": "string"}});
        assert_eq!(
            verdict(&list, r#"["a.rs"] is affected, see args[0]."#),
            Verdict::Valid(json!(["a.rs"]))
        );
        assert_eq!(verdict(&list, "Nothing found: []"), Verdict::Valid(json!([])));
        assert!(matches!(verdict(&list, "I could not read it. Vec x = [];"), Verdict::Invalid(_)));
        let text = r#"{"todos": ["a"]} Note that main() {} is empty."#;
        assert_eq!(
            verdict(&json!({"type": "object"}), text),
            Verdict::Valid(json!({"todos": ["a"]}))
        );
    }

    #[test]
    fn broken_json_is_blamed_when_it_was_meant_as_the_answer() {
        for text in [
            r#"{"n": 1, "why": "a\|b"}"#,
            r#"Of the files ["a"], I count {"n": 1, "why": "a\|b"}"#,
            r#"First {"n": 1}, but in the end {"n": 2, "why": "a\|b"}"#,
        ] {
            let found = verdict(&counter(), text);
            assert!(matches!(&found, Verdict::Invalid(why) if why.contains("escape")), "{text}");
        }
    }

    #[test]
    fn broken_json_beside_a_valid_answer_does_no_harm() {
        for text in [
            r#"First {"n": 1,}, and mended: {"n": 2}"#,
            r#"{"n": 2} has the form {"n": <integer>}"#,
            r#"{"n": 2}, counted in {"other": 1,}"#,
        ] {
            assert_eq!(verdict(&counter(), text), Verdict::Valid(json!({"n": 2})), "{text}");
        }
    }

    #[test]
    fn a_miss_names_its_path() {
        let expected = r#"- at /n: "many" is not of type "integer""#;
        assert_eq!(verdict(&counter(), r#"{"n": "many"}"#), Verdict::Invalid(expected.to_owned()));
    }

    #[test]
    fn scalars_are_coerced_through_refs_and_unions() {
        let schema = json!({
            "type": "array",
            "prefixItems": [
                {"$ref": "#/$defs/flag"},
                {"anyOf": [{"type": "null"}, {"type": "number"}]},
                {"type": "string"},
                {"type": ["string", "integer"]},
            ],
            "$defs": {"flag": {"type": "boolean"}},
        });
        let coerced = verdict(&schema, r#"["false", "1.5", 7, "8"]"#);
        assert_eq!(coerced, Verdict::Valid(json!([false, 1.5, "7", "8"])));
    }

    #[test]
    fn a_scalar_at_the_root_may_be_bare_or_fenced() {
        assert_eq!(verdict(&json!({"type": "integer"}), "```\n3\n```"), Verdict::Valid(json!(3)));
        assert_eq!(verdict(&json!({"enum": ["a"]}), "\"a\""), Verdict::Valid(json!("a")));
    }

    #[test]
    fn a_ref_to_a_file_is_refused() {
        let question = Question {
            schema: to_raw_value(&json!({"$ref": "file:///schema.json"})).unwrap(),
            subject: Subject::SchemaAlone,
        };
        assert!(
            matches!(judge(question), Verdict::Invalid(problem) if problem.contains("schema.json"))
        );
    }
}
