// Has several vendors' agents review the same change on their own, and then check each other. Models
// of one family tend to share blind spots, so no finding is judged by the agent that made it.
//
//   agentprism run cross-review --arg base=main
//
// Every agent is read-only. With n reviewers, it makes at most n + 1 + n × findings × (n - 1) calls.

import { SEVERITIES, evidenceSchema, findingsSchema, worstFirst } from "./lib/findings.js";
import { record } from "./lib/schemas.js";

export const meta = {
  name: "cross-review",
  description: "Review a change with several vendors' agents, and have each check the others' findings",
  args: {
    type: "object",
    properties: {
      base: { type: "string", description: "A Git revision. By default, the uncommitted work or the last commit is reviewed." },
      reviewers: {
        type: "array",
        items: { type: "string" },
        minItems: 2,
        default: ["claude", "codex"],
        description: "Two or more different models",
      },
      focus: { type: "string", description: "What to look at hardest, such as concurrency" },
      findings: { type: "integer", minimum: 1, default: 6, description: "The most findings to take from one reviewer" },
    },
  },
  phases: [
    { title: "Review", detail: "Each reviewer reads the change alone" },
    { title: "Merge", detail: "One agent finds the findings that are the same fault" },
    { title: "Cross-check", detail: "Those who missed a fault try to disprove it" },
  ],
};

const { base, focus, findings: mostFindings } = args;
// A revision that does not exist fails here, before any agent is paid.
if (base) await tool("workspace.changed", { base }, { label: "check the base" });
const reviewers = [...new Set(args.reviewers)];
if (reviewers.length < 2) throw new Error("args.reviewers must be an array of two or more different model specs");

const mergeSchema = record({
  groups: { type: "array", items: { type: "array", items: { type: "integer", minimum: 0 } } },
});

const checkSchema = record({
  evidence: evidenceSchema,
  verdict: { enum: ["real", "wrong", "unsure"] },
});

const scope = base
  ? `The change is all that differs from the merge base of ${base} and HEAD, uncommitted work included.`
  : "The change is the uncommitted work, new files included, or the last commit if there is none.";

// What every agent is told goes in `instructions`, which its provider then caches.
const instructions = `You take part in the review of a change to this repository. ${scope}
Use git to see it, and read as much of the code around it as you need.
You cannot write files, so do not try to build the code or run its tests.`;

/** The backends that can copy a session. */
const FORKS = /^(claude|codex|opencode|pi)(\/|$)/;

/**
 * @param {string} task
 * @param {Workflow.AgentOptions} options
 */
const start = (task, options) => agent(task, { ...options, instructions, readOnly: true });

/**
 * A vendor that is not installed, refuses, or cannot answer in shape should not cost the others' work.
 * The run's outcome still lists the call as failed.
 * @param {Promise<any>} call
 */
async function answerOf(call) {
  try {
    return await call;
  } catch (error) {
    if (["AGENT_EXECUTION_ERROR", "SCHEMA_NONCOMPLIANCE"].includes(error.code)) return null;
    throw error;
  }
}

/** Sorts the findings into groups, one for each fault. Whatever the agent says, each is in exactly one. */
async function groupByFault(findings) {
  if (new Set(findings.map((finding) => finding.reviewer)).size < 2) return findings.map((finding) => [finding]);
  const list = findings.map(({ file, line, title, scenario }, id) => JSON.stringify({ id, file, line, title, scenario }));
  const merging = start(
    `These findings come from separate reviews of one change. Group the ids of those that describe the
same fault, which means that one fix would mend them all. Being on the same line is not enough. Put the
clearest account first in each group. When in doubt, keep findings apart. Do not judge whether they are true.

${list.join("\n")}`,
    { label: "merge", model: findings[0].reviewer, schema: mergeSchema },
  );
  const merged = await answerOf(merging);
  const free = new Set(findings.keys());
  return [...(merged?.groups ?? []), ...findings.map((_, id) => [id])]
    .map((ids) => ids.filter((id) => free.delete(id)).map((id) => findings[id]))
    .filter((group) => group.length > 0);
}

/**
 * The checker is not told who made the claim, so that it defers to nobody. A fork of its own review
 * has read the change already.
 */
async function crossCheck(finding, reviewer) {
  const task = `Try to prove another reviewer's claim wrong. Read the code, its callers and its tests. Answer "real" if
you can trace the scenario from start to end, "wrong" if you can point to what prevents it or the change
has no part in it, and "unsure" if it turns on something that you cannot see. That you did not report it
yourself is no evidence.

The change has a fault at ${finding.file}:${finding.line}: ${finding.title}
Scenario: ${finding.scenario}`;
  const options = { label: `${reviewer} checks ${finding.file}:${finding.line}`, schema: checkSchema };
  const review = sessions[reviewers.indexOf(reviewer)];
  const afresh = () => start(task, { ...options, model: reviewer });
  // An older version of an agent may not fork.
  const unlessRefused = (error) => (error.code === "SCRIPT_VALIDATION_ERROR" ? afresh() : Promise.reject(error));
  const check = await answerOf(FORKS.test(reviewer) ? review.fork(task, options).catch(unlessRefused) : afresh());
  return check && { reviewer, ...check };
}

function standing(foundBy, checks) {
  const count = (verdict) => checks.filter((check) => check.verdict === verdict).length;
  const backers = foundBy.length + count("real");
  if (count("wrong") > 0) return backers > 1 ? "disputed" : "dismissed";
  return backers > 1 ? "confirmed" : "unconfirmed";
}

const sessions = reviewers.map((reviewer) =>
  start(
    `Review the change.
${focus ? `\nThe person who asked for the review cares most about this:\n${focus}\n` : ""}
Report faults that the change brings in and that would hurt a user: wrong results, lost data, crashes,
races, leaks, security holes, and callers that it breaks. Leave out style, naming and guesses. Another
reviewer will try to disprove each finding, so say exactly what triggers it. Give at most ${mostFindings},
worst first. No findings is a good answer for a sound change.`,
    { label: `${reviewer} reviews`, model: reviewer, schema: findingsSchema(mostFindings) },
  ));
const reviews = await parallel(sessions.map((session) => () => answerOf(session)));
const present = reviewers.filter((_, index) => reviews[index]);
if (present.length === 0) throw new Error("every review failed");
if (present.length === 1) console.warn(`only ${present[0]} answered, so nobody can check its findings`);

phase("Merge");
const groups = await groupByFault(
  reviewers.flatMap((reviewer, index) => (reviews[index]?.findings ?? []).map((finding) => ({ ...finding, reviewer }))),
);
log(`distinct findings: ${groups.length}`);

phase("Cross-check");
const judged = await Promise.all(
  groups.map(async (group) => {
    const { title, file, line, scenario, fix } = group[0];
    const severity = SEVERITIES.find((level) => group.some((finding) => finding.severity === level));
    const foundBy = present.filter((reviewer) => group.some((finding) => finding.reviewer === reviewer));
    const others = present.filter((reviewer) => !foundBy.includes(reviewer));
    const checks = (await parallel(others.map((reviewer) => () => crossCheck(group[0], reviewer)))).filter(Boolean);
    return { title, file, line, severity, scenario, fix, foundBy, checks };
  }),
);
judged.sort(worstFirst);

const thoseThatAre = (wanted) => judged.filter(({ foundBy, checks }) => standing(foundBy, checks) === wanted);
return {
  confirmed: thoseThatAre("confirmed"),
  disputed: thoseThatAre("disputed"),
  unconfirmed: thoseThatAre("unconfirmed"),
  dismissed: thoseThatAre("dismissed"),
  absent: reviewers.filter((reviewer) => !present.includes(reviewer)),
};
