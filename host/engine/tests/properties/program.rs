//! Random workflow scripts, and random edits of them.

use fastrand::Rng;

/// Each call is labelled by the order in which it was made. `trace` gets each outcome as the
/// script sees it, with all that it had seen when it made the call.
const PRELUDE: &str = r#"export const meta = { name: "random", description: "A generated script" };
const trace = [];
let made = 0;
async function track(start) {
  const label = `c${made++}`, seen = trace.map((entry) => entry.value);
  const value = await start(label).catch((error) => error.code);
  trace.push({ label, value, seen });
  log(`${label}: ${value}`);
  return value;
}
const ask = (prompt) => track((label) => agent(prompt, { label }));
const use = (step) => track((label) => tool("test.step", { step }, { label }));
const approve = (question) => track(() => checkpoint(question));
"#;

#[derive(Clone, Debug)]
pub enum Node {
    /// From a small set, so that many are identical.
    Ask(u32),
    /// Its prompt depends on the order in which earlier calls finished.
    AskAboutLatest,
    Fail {
        fatally: bool,
    },
    Checkpoint(u32),
    Tool(u32),
    Group(Combinator, Vec<Node>),
}

#[derive(Clone, Copy, Debug)]
pub enum Combinator {
    Sequence,
    Parallel,
    Pipeline,
    Race,
}

impl Node {
    pub fn generate(rng: &mut Rng) -> Self {
        Self::Group(Combinator::Sequence, (0..3).map(|_| Self::random(rng, 2)).collect())
    }

    fn random(rng: &mut Rng, depth: u32) -> Self {
        use Combinator::{Parallel, Pipeline, Race, Sequence};
        if depth == 0 || rng.u32(..4) == 0 {
            return Self::leaf(rng);
        }
        let combinator = [Sequence, Parallel, Pipeline, Race][rng.usize(..4)];
        Self::Group(
            combinator,
            (0..rng.usize(2..4)).map(|_| Self::random(rng, depth - 1)).collect(),
        )
    }

    fn leaf(rng: &mut Rng) -> Self {
        match rng.u32(..16) {
            0 => Self::Fail { fatally: rng.bool() },
            1..4 => Self::Checkpoint(rng.u32(..2)),
            4..6 => Self::AskAboutLatest,
            6..8 => Self::Tool(rng.u32(..2)),
            _ => Self::Ask(rng.u32(..6)),
        }
    }

    /// Inserts, removes or swaps calls somewhere.
    pub fn edit(&mut self, rng: &mut Rng) {
        let Self::Group(_, children) = self else { return *self = Self::leaf(rng) };
        let (one, other) = (rng.usize(..children.len()), rng.usize(..children.len()));
        match rng.u32(..5) {
            0 => children.insert(one, Self::leaf(rng)),
            1 if children.len() > 1 => drop(children.remove(one)),
            2 => children.swap(one, other),
            _ => children[one].edit(rng),
        }
    }

    pub fn script(&self) -> String {
        format!("{PRELUDE}await {};\nreturn trace;", self.expression())
    }

    fn expression(&self) -> String {
        match self {
            Self::Ask(n) => format!("ask('task {n}')"),
            Self::AskAboutLatest => "ask(`about ${trace.at(-1)?.value}`)".to_owned(),
            Self::Fail { fatally } => format!("ask('fail {fatally}')"),
            Self::Checkpoint(n) => format!("approve('question {n}')"),
            Self::Tool(n) => format!("use({n})"),
            Self::Group(combinator, children) => {
                let each = |before: &str, between: &str| {
                    children
                        .iter()
                        .map(|child| format!("{before}{}", child.expression()))
                        .collect::<Vec<_>>()
                        .join(between)
                };
                match combinator {
                    Combinator::Sequence => {
                        format!("(async () => {{ {} }})()", each("await ", "; "))
                    }
                    Combinator::Parallel => format!("parallel([{}])", each("() => ", ", ")),
                    Combinator::Pipeline => format!("pipeline([1, 2], {})", each("() => ", ", ")),
                    Combinator::Race => format!("Promise.race([{}])", each("", ", ")),
                }
            }
        }
    }
}
