//! Random workflow scripts, and random edits of them.

use fastrand::Rng;

/// Each call is labelled by the order in which it was made. `trace` gets each outcome as the
/// script sees it, with all that it had seen when it made the call.
const PRELUDE: &str = r#"export const meta = { name: "random", description: "A generated script" };
const trace = [];
let made = 0;
async function track(start, prompt = "", after = null) {
  const label = `c${made++}`, seen = trace.map((entry) => entry.value);
  const value = await start(label).catch((error) => error.code);
  trace.push({ label, prompt, value, seen, after });
  log(`${label}: ${value}`);
  return value;
}
const ask = (prompt) => track((label) => agent(prompt, { label }), prompt);
async function talk(steps) {
  const turns = [];
  let last;
  for (const [op, prompt, waits] of steps) {
    const after = last;
    turns.push(track((label) => {
      const handle = after ? after.handle[op](prompt, { label }) : agent(prompt, { label });
      if (!after || op === "queue") last = { handle, label };
      return handle;
    }, prompt, after?.label));
    if (waits) await turns.at(-1);
  }
  await Promise.all(turns);
}
const use = (step) => track((label) => tool("test.step", { step }, { label }));
const approve = (question) => track(() => checkpoint(question));
"#;

#[derive(Clone, Debug)]
pub enum Node {
    /// An agent call whose prompt comes from a small set, so that many are identical.
    Ask(u32),
    /// Its prompt depends on the order in which earlier calls finished.
    AskAboutLatest,
    Fail {
        fatally: bool,
    },
    Checkpoint(u32),
    Tool(u32),
    /// Its prompt says what to do to which file, and no other call has the same.
    Work(String),
    /// An agent, and then its follow-ups and forks. Many conversations begin alike.
    Talk(Vec<Step>),
    Group(Combinator, Vec<Node>),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    is_fork: bool,
    prompt: u32,
    is_awaited: bool,
}

impl Step {
    fn random(rng: &mut Rng) -> Self {
        Self { is_fork: rng.u32(..3) == 0, prompt: rng.u32(..2), is_awaited: rng.bool() }
    }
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
            8..11 => Self::Talk((0..rng.usize(2..5)).map(|_| Step::random(rng)).collect()),
            _ => Self::Ask(rng.u32(..6)),
        }
    }

    pub fn on_files(rng: &mut Rng) -> Self {
        let stage = |rng: &mut Rng| match rng.u32(..3) {
            0 => {
                let chain = |rng: &mut Rng| (0..rng.usize(1..3)).map(|_| Self::work(rng)).collect();
                let branch = |_| Self::Group(Combinator::Sequence, chain(rng));
                Self::Group(Combinator::Parallel, (0..2).map(branch).collect())
            }
            _ => Self::work(rng),
        };
        Self::Group(Combinator::Sequence, (0..5).map(|_| stage(rng)).collect())
    }

    /// `touch` changes only the time of a file.
    fn work(rng: &mut Rng) -> Self {
        let action = ["read", "read", "read", "touch", "write"][rng.usize(..5)];
        let file = ["tracked", "folder/tracked", "new"][rng.usize(..3)];
        Self::Work(format!("{action} {file} {}", rng.u64(..)))
    }

    /// Replaces, inserts or removes a call somewhere.
    pub fn edit_work(&mut self, rng: &mut Rng) {
        let Self::Group(_, children) = self else { return *self = Self::work(rng) };
        let place = rng.usize(..children.len());
        match rng.u32(..5) {
            0 => children.insert(place, Self::work(rng)),
            1 if children.len() > 1 => drop(children.remove(place)),
            _ => children[place].edit_work(rng),
        }
    }

    /// Inserts, removes or swaps calls somewhere.
    pub fn edit(&mut self, rng: &mut Rng) {
        let children = match self {
            Self::Group(_, children) => children,
            Self::Talk(steps) => {
                let place = rng.usize(..steps.len());
                return steps[place].prompt += 1;
            }
            _ => return *self = Self::leaf(rng),
        };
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
            Self::Work(prompt) => format!("ask('{prompt}')"),
            Self::Tool(n) => format!("use({n})"),
            Self::Talk(steps) => {
                let step = |Step { is_fork, prompt, is_awaited }: &Step| {
                    let op = if *is_fork { "fork" } else { "queue" };
                    format!("['{op}', 'say {prompt}', {is_awaited}]")
                };
                format!("talk([{}])", steps.iter().map(step).collect::<Vec<_>>().join(", "))
            }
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
