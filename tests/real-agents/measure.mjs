// Measures the processes that the benchmark starts.
//
// The PID namespace holds only its init, this process and what this process started. So everything
// else in /proc counts, even an orphan. The fake model and the sampler run in this process, whose own
// time and memory are left out.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";

import { until } from "./support.mjs";

assert.equal(process.ppid, 1, "the benchmark needs the PID namespace that tests/real-agents/run sets up");

const SAMPLE_MS = 250;
const TICKS_PER_SECOND = 100;
const OUTSIDE_TREE = [1, process.pid];

const tree = () => readdirSync("/proc").map(Number).filter((pid) => pid && !OUTSIDE_TREE.includes(pid));

/** The processor time of all processes that have ended. The kernel adds it to whoever reaps them, which for an orphan is init. */
function reapedSeconds() {
  let ticks = 0;
  for (const pid of OUTSIDE_TREE) {
    const afterName = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1);
    const [cutime, cstime] = afterName.split(" ").slice(13).map(Number);
    ticks += cutime + cstime;
  }
  return ticks / TICKS_PER_SECOND;
}

async function pssBytes(pid) {
  const rollup = await readFile(`/proc/${pid}/smaps_rollup`, "utf8").catch((error) => {
    // The process has ended since it was listed. The /proc files of an exiting process belong to root, hence EACCES.
    if (["ENOENT", "ESRCH", "EACCES"].includes(error.code)) return "";
    throw error;
  });
  return 1024 * (/^Pss:\s*(\d+)/m.exec(rollup)?.[1] ?? 0);
}

async function peakPssBytes(signal) {
  let peak = 0;
  while (!signal.aborted) {
    const sizes = await Promise.all(tree().map(pssBytes));
    peak = Math.max(peak, sizes.reduce((sum, size) => sum + size, 0));
    await setTimeout(SAMPLE_MS);
  }
  return peak;
}

/** Wall time ends when `work` resolves. Processor time also covers the processes that outlive it. */
export async function measure(work) {
  const sampling = new AbortController();
  const peak = peakPssBytes(sampling.signal);
  const [reapedBefore, start] = [reapedSeconds(), performance.now()];
  const result = await work().finally(() => sampling.abort());
  const wallSeconds = (performance.now() - start) / 1000;
  await until(() => tree().length === 0);
  return { result, wallSeconds, processorSeconds: reapedSeconds() - reapedBefore, peakMegabytes: (await peak) / 1e6 };
}
