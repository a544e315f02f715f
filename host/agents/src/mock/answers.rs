//! Answers that a user dictates for the calls of a mock run, by label.

use agentprism_core::{LabelGlob, WorkflowError, json, text};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

const MOST_RULES: usize = 256;
const MOST_GLOB_CHARS: usize = 256;
const MOST_ITEMS: usize = 256;
const MOST_DEPTH: usize = 32;
const SEQUENCE: &str = "$sequence";

pub struct MockAnswers {
    rules: Vec<Rule>,
    /// For each rule, how many calls it has matched, and how many it has answered.
    counts: Mutex<Vec<(usize, usize)>>,
}

struct Rule {
    glob: String,
    pattern: LabelGlob,
    answers: Vec<Value>,
    is_sequence: bool,
}

/// Identifies the dictated answer that a call gets.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AnswerUse {
    pub glob: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_length: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct AnswersReport {
    pub rules: Vec<RuleReport>,
    pub unused: Vec<UnusedAnswer>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    glob: String,
    kind: &'static str,
    matching_calls: usize,
    consumed_calls: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_length: Option<usize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnusedAnswer {
    pub glob: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_index: Option<usize>,
    pub reason: &'static str,
}

/// Puts a dictated answer over a made-up one. Objects merge, and anything else replaces.
pub fn lay_over(under: &mut Value, over: &Value) {
    match over {
        Value::Object(fields) if under.is_object() => {
            fields.iter().for_each(|(key, value)| lay_over(&mut under[key], value))
        }
        _ => under.clone_from(over),
    }
}

impl MockAnswers {
    pub const MOST_BYTES: usize = 256 << 10;

    pub fn new(given: &Value) -> Result<Self, String> {
        let rules =
            given.as_object().ok_or("they must be an object, with a label's glob for each key")?;
        if given.to_string().len() > Self::MOST_BYTES {
            return Err(format!(
                "they are larger than the limit of {}",
                text::bytes(Self::MOST_BYTES)
            ));
        }
        if rules.len() > MOST_RULES {
            return Err(format!("they have more than the limit of {MOST_RULES} rules"));
        }
        let rule = |(glob, answer): (&String, _)| {
            Rule::new(glob, answer)
                .map_err(|problem| format!("\"{}\": {problem}", text::truncate(glob, 64)))
        };
        let rules: Vec<_> = rules.iter().map(rule).collect::<Result<_, _>>()?;
        Ok(Self { counts: Mutex::new(vec![(0, 0); rules.len()]), rules })
    }

    /// The last rule that matches wins.
    fn rule_for(&self, label: &str) -> Option<usize> {
        self.rules.iter().rposition(|rule| rule.pattern.matches(label))
    }

    /// Whether the rule for this label spells it out, with no wildcard.
    pub fn names(&self, label: &str) -> bool {
        self.rule_for(label).is_some_and(|index| self.rules[index].glob == label)
    }

    /// The answer that `take` would give.
    pub fn next_for(&self, label: &str) -> Option<&Value> {
        let place = self.peek(label)?.sequence_index.unwrap_or(0);
        self.rules[self.rule_for(label)?].answers.get(place)
    }

    /// Identifies the rule and sequence position that the next call with this label will use.
    pub fn peek(&self, label: &str) -> Option<AnswerUse> {
        let index = self.rule_for(label)?;
        let (rule, (_, consumed)) = (&self.rules[index], self.counts.lock()[index]);
        let (sequence_index, sequence_length) =
            rule.is_sequence.then_some((consumed, rule.answers.len())).unzip();
        Some(AnswerUse { glob: rule.glob.clone(), sequence_index, sequence_length })
    }

    pub fn take(&self, label: &str) -> Result<Option<&Value>, WorkflowError> {
        let mut counts = self.counts.lock();
        for (rule, (matched, _)) in self.rules.iter().zip(&mut *counts) {
            *matched += usize::from(rule.pattern.matches(label));
        }
        let Some(index) = self.rule_for(label) else { return Ok(None) };
        let (Rule { glob, answers, is_sequence, .. }, (_, consumed)) =
            (&self.rules[index], &mut counts[index]);
        let answer = answers.get(if *is_sequence { *consumed } else { 0 }).ok_or_else(|| {
            let length = text::counted(answers.len(), "answer");
            WorkflowError::invalid(format!("the mock sequence \"{glob}\" is used up: it has {length}, and \"{label}\" needs another"))
        })?;
        *consumed += 1;
        Ok(Some(answer))
    }

    pub fn report(&self) -> AnswersReport {
        let mut report = AnswersReport { rules: Vec::new(), unused: Vec::new() };
        for (rule, &(matching_calls, consumed_calls)) in self.rules.iter().zip(&*self.counts.lock())
        {
            let (glob, length) = (&rule.glob, rule.answers.len());
            report.rules.push(RuleReport {
                glob: glob.clone(),
                kind: if rule.is_sequence { "sequence" } else { "single" },
                matching_calls,
                consumed_calls,
                sequence_length: rule.is_sequence.then_some(length),
            });
            let reason = match (matching_calls, consumed_calls) {
                (0, _) => "no-match",
                (_, 0) => "shadowed",
                _ => "not-reached",
            };
            report.unused.extend((consumed_calls..length).map(|index| UnusedAnswer {
                glob: glob.clone(),
                sequence_index: rule.is_sequence.then_some(index),
                reason,
            }));
        }
        report
    }
}

impl Rule {
    fn new(glob: &str, answer: &Value) -> Result<Self, String> {
        if !(1..=MOST_GLOB_CHARS).contains(&glob.chars().count()) {
            return Err(format!("a glob has 1 to {MOST_GLOB_CHARS} characters"));
        }
        if glob.parse::<u32>().is_ok_and(|number| number.to_string() == glob) {
            return Err(format!(
                "JavaScript would move this key out of its order. Write \"\\\\{glob}\""
            ));
        }
        let answers = match answer.get(SEQUENCE) {
            None => vec![answer.clone()],
            Some(Value::Array(items))
                if (1..=MOST_ITEMS).contains(&items.len())
                    && answer.as_object().is_some_and(|keys| keys.len() == 1) =>
            {
                items.clone()
            }
            Some(_) => {
                return Err(format!(
                    "{SEQUENCE} stands alone, and is an array of 1 to {MOST_ITEMS} answers"
                ));
            }
        };
        if answers.iter().any(|answer| json::exceeds(answer, MOST_DEPTH)) {
            return Err(format!("an answer is nested past the limit of {MOST_DEPTH} levels"));
        }
        Ok(Self {
            glob: glob.to_owned(),
            pattern: LabelGlob::new(glob),
            answers,
            is_sequence: answer.get(SEQUENCE).is_some(),
        })
    }
}
