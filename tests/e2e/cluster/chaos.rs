//! Every kind of fault, in a random order, while a run keeps three workers busy.
//!
//! The agents and a hook of the Git remote write to one log, so its order shows whether a job was begun again
//! after an answer to it had left its worker. `AGENTPRISM_TEST_ROUNDS` makes it longer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Cluster, Network, Started, Worker, World, wait_until};

const TIMEOUT: Duration = Duration::from_secs(4);
const HOST: &str = "10.77.0.1";

/// Six lanes each run jobs in sequence. Each try at a job appends a unique line to its lane's file,
/// and gives that line as its answer.
const SCRIPT: &str = r#"const task = (lane, job) => `@try echo "job-${lane}-${job}:$(cat /proc/sys/kernel/random/uuid)" | tee -a lane-${lane}; [ ! -e '${args.end}' ]
      @sh touch ~/busy
      @sleep 700`;
    const work = async (lane) => {
      const tree = lane % 2 ? await worktree({ label: `lane-${lane}` }) : undefined;
      const answers = [];
      for (let job = 0, first; !answers.at(-1)?.endsWith("refused"); job++) {
        const options = { label: `job-${lane}-${job}` };
        const turn = job % 3 == 2 ? first.queue(task(lane, job), options) : (first = agent(task(lane, job), { ...options, worktree: tree }));
        answers.push(await turn);
      }
      return { answers, branch: tree?.branch };
    };
    return Promise.all([0, 1, 2, 3, 4, 5].map(work));"#;

/// A Git hook that adds each answer that reaches the remote to the agents' log.
const HOOK: &str = r#"while read old new name; do case $name in */outcomes/*)
  git cat-file blob $new:parcel.json 2> /dev/null | sed -n 's/.*"end":{"Answered":\("job-[^"]*"\)}.*/{"method":"left","answer":\1}\n/p' >> ../agent.log
esac; done"#;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KillOwner,
    KillWorker,
    FreezeWorker,
    RestartServer,
    CutWorkerOff,
}

struct Scene {
    cluster: Cluster,
    /// The last worker is in the network `far`, so that it can be cut off.
    workers: [Worker; 3],
    owner: Option<Started>,
    pauses: usize,
    far: Network,
    _others: (Network, Started),
}

impl Scene {
    fn new(length: Duration) -> Self {
        let near = Network::new();
        let far = near.sibling();
        near.ip(&format!("link add near type veth peer name far netns {}", far.pid()));
        for (network, name, address) in [(&near, "near", HOST), (&far, "far", "10.77.0.2")] {
            network.ip(&format!("address add {address}/24 dev {name}"));
            network.ip(&format!("link set {name} up"));
        }
        let settings = format!("accept_plaintext = true\ntimeout_ms = {}", TIMEOUT.as_millis());
        let mut cluster = Cluster::of(near.holding(World::new().lasting(length)), HOST, &settings);
        cluster.hook("post-receive", HOOK);
        let mut serve = near.command(&(cluster.sh("git --exec-path") + "/git-daemon"));
        serve.args([
            "--export-all",
            "--enable=receive-pack",
            "--max-connections=0",
            "--log-destination=none",
        ]);
        let git = Started::spawn(serve.arg(format!("--base-path={}", cluster.path("").display())));
        cluster.git_remote = format!("git://{HOST}/remote.git");
        cluster.configure(&cluster, "");
        wait_until("Git is served", || {
            near.command("git")
                .args(["ls-remote", &cluster.git_remote])
                .output()
                .unwrap()
                .status
                .success()
        });

        let machine = || cluster.machine().lasting(length);
        let machines = [("alpha", machine()), ("beta", machine()), ("far", far.holding(machine()))];
        let workers = machines.map(|(name, world)| Worker::start(name, world, &[]));
        let args = json!({"end": cluster.path("end")}).to_string();
        let owner =
            Some(cluster.start_remote(SCRIPT, &["--args", &args, "--max-agents", "100000"]));
        Self { cluster, workers, owner, pauses: 0, far, _others: (near, git) }
    }

    /// Resumes the run if it has paused, as its user would. Returns its outcome once it has completed.
    fn tend(&mut self) -> Option<Value> {
        if let Some(owner) = self.owner.take_if(Started::has_ended) {
            let ran = owner.finish();
            if ran.code != Some(4) {
                return Some(ran.completed());
            }
            ran.paused("cluster");
            self.pauses += 1;
        }
        self.owner.get_or_insert_with(|| self.cluster.spawn(&["resume", "last", "--json"]));
        None
    }

    fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        wait_until(what, || self.tend().is_none() && holds(self));
    }

    /// Returns while that worker's agent is in a turn, or has just ended it.
    fn until_busy(&mut self, worker: usize) {
        let busy = self.workers[worker].world.home().join("busy");
        let _ = std::fs::remove_file(&busy);
        self.until("a worker is busy", |_| busy.exists());
        std::thread::sleep(Duration::from_millis(fastrand::u64(..900)));
    }

    /// Lets a fault last. It outlasts the cluster's timeout in even rounds, and ends within the
    /// timeout in odd rounds.
    fn let_time_pass(&mut self, round: usize) {
        let end = Instant::now() + TIMEOUT.mul_f64([1.5, 0.5][round % 2]);
        self.until("the fault has lasted", |_| Instant::now() >= end);
    }

    fn suffer(&mut self, fault: Fault, round: usize) {
        let victim = if fault == Fault::CutWorkerOff { 2 } else { fastrand::usize(..3) };
        self.until_busy(victim);
        match fault {
            Fault::KillOwner => self.owner = None,
            Fault::KillWorker => {
                self.workers[victim].kill();
                self.workers[victim].start_again();
            }
            Fault::FreezeWorker => {
                self.workers[victim].signal(Signal::STOP);
                self.let_time_pass(round);
                self.workers[victim].signal(Signal::CONT);
            }
            Fault::RestartServer => {
                self.cluster.kill_server();
                self.cluster.start_server();
            }
            Fault::CutWorkerOff => {
                self.far.ip("link set far down");
                self.let_time_pass(round);
                self.far.ip("link set far up");
            }
        }
    }
}

/// The job that a prompt asks for. A prompt that only retells a conversation asks for none.
fn job_of(text: &str) -> Option<String> {
    let name = text.get(text.find("job-")?..).filter(|_| !text.contains("in another session"))?;
    Some(name.chars().take_while(|it| it.is_ascii_alphanumeric() || *it == '-').collect())
}

#[test]
#[ignore = "needs Temporal, and network namespaces"]
fn no_turn_is_paid_again_once_its_outcome_has_left_and_no_edit_is_lost() {
    let rounds = std::env::var("AGENTPRISM_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let mut scene = Scene::new(Duration::from_secs(300 * rounds as u64));
    for round in 0..rounds {
        let mut faults = [
            Fault::KillOwner,
            Fault::KillWorker,
            Fault::FreezeWorker,
            Fault::RestartServer,
            Fault::CutWorkerOff,
        ];
        fastrand::shuffle(&mut faults);
        faults.into_iter().for_each(|fault| scene.suffer(fault, round));
    }
    scene.cluster.write("../end", "");
    let mut outcome = None;
    wait_until("the run completes", || {
        outcome = scene.tend();
        outcome.is_some()
    });
    let (outcome, cluster) = (outcome.unwrap(), &scene.cluster);

    let (mut left, mut prompts) = (BTreeMap::new(), 0);
    for entry in cluster.agent_log() {
        if let Some(answer) = entry["answer"].as_str() {
            assert_eq!(
                left.insert(job_of(answer).unwrap(), answer.to_owned()),
                None,
                "a second answer left: {answer}"
            );
        } else if let Some(job) = entry["params"]["prompt"][0]["text"].as_str().and_then(job_of) {
            assert!(!left.contains_key(&job), "{job} was paid for again");
            prompts += 1;
        }
    }
    let mut jobs = 0;
    for (lane, result) in outcome["result"].as_array().unwrap().iter().enumerate() {
        let edits = match result["branch"].as_str() {
            Some(branch) => cluster.sh(&format!("git show {branch}:lane-{lane}")),
            None => cluster.read(&format!("lane-{lane}")),
        };
        let lines: BTreeSet<_> = edits.lines().collect();
        assert_eq!(lines.len(), edits.lines().count(), "an edit was applied twice:\n{edits}");
        for (job, answer) in result["answers"].as_array().unwrap().iter().enumerate() {
            let answer = answer.as_str().unwrap();
            assert_eq!(left[&format!("job-{lane}-{job}")], answer);
            assert!(lines.contains(answer.lines().next().unwrap()), "the edit of {answer} is lost");
            jobs += 1;
        }
    }
    let events = cluster.events();
    let ends: Vec<_> = events
        .iter()
        .filter(|it| it["event"]["type"] == "agentEnd")
        .map(|it| it["event"]["label"].to_string())
        .collect();
    assert_eq!([left.len(), ends.len(), BTreeSet::from_iter(&ends).len()], [jobs; 3]);
    println!(
        "{rounds} of each fault, {jobs} jobs, {} pauses. {} prompts went on with a job or began it again, each before an answer to it had left",
        scene.pauses,
        prompts - jobs
    );
}
