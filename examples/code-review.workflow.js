// Reviews the repository that it runs in, and reports only the faults that survive a second look.
//
//   agentprism run code-review --arg base=main
//
// Every agent is read-only. It makes at most 1 + areas × (1 + findings) calls.

import { SEVERITIES, evidenceSchema, findingsSchema, worstFirst } from "./lib/findings.js";
import { record, text, texts } from "./lib/schemas.js";

export const meta = {
  name: "code-review",
  description: "Split a repository into areas, review each, and verify every finding",
  args: {
    type: "object",
    properties: {
      base: { type: "string", description: "A Git revision. Only the changes since it are reviewed." },
      focus: { type: "string", description: "What to look at hardest, such as error handling" },
      areas: { type: "integer", minimum: 1, default: 6, description: "The most areas to split the code into" },
      findings: { type: "integer", minimum: 1, default: 5, description: "The most findings to take from one area" },
      verifier: { type: ["string", "array"], description: "The model for the second look. Another vendor's is best." },
    },
  },
  phases: [
    { title: "Survey", detail: "One agent splits the code into areas" },
    { title: "Review", detail: "One agent reads each area" },
    { title: "Verify", detail: "A fresh agent tries to disprove each finding" },
  ],
};

const { base, focus, verifier, areas: mostAreas, findings: mostFindings } = args;
// A revision that does not exist fails here, before any agent is paid.
if (base) await tool("workspace.changed", { base }, { label: "check the base" });

const areaSchema = record({
  name: text("Two or three words"),
  paths: { type: "array", minItems: 1, items: text("A file or folder, relative to the root") },
  risks: text("What is most likely to go wrong in this code"),
});
const surveySchema = {
  ...record({
    areas: { type: "array", maxItems: mostAreas, items: areaSchema },
    leftOut: { ...texts("Code that is under review but in no area"), default: [] },
  }),
  required: ["areas"],
};

const verdictSchema = record({
  evidence: evidenceSchema,
  real: { type: "boolean" },
  severity: { enum: SEVERITIES },
});

const groundRules = [
  "You cannot write files, so do not try to build the code or run its tests.",
  base
    ? `Only the changes since ${base} are under review, uncommitted ones included. Use git to ` +
      "see them, and read as much of the code around them as you need."
    : "The whole repository is under review, apart from generated and vendored files.",
].join("\n");
const emphasis = focus ? `\n\nThe person who asked for the review cares most about this:\n${focus}` : "";

// What the agents of a phase share goes in `instructions`, which their provider then caches.
const reviewing = `You review one area of this repository.
Report faults that would hurt a user: wrong results, lost data, crashes, races, leaks and security
holes. Follow calls into other files before you decide. Leave out style, naming and guesses. For
each finding you must be able to say what input triggers it. Give at most ${mostFindings}, worst first.
No findings is a good answer for sound code.`;

const verifying = `You check a reviewer's claim that this repository has a fault.
Try to prove the claim wrong. Read the code, its callers and its tests, and look for a check or an
invariant that the reviewer missed. Say that it is real only if you can trace the scenario from
start to end. Judge its severity for yourself.`;

/**
 * One agent that cannot answer in the right shape, or refuses, should not cost the whole review.
 * The run's outcome still lists the call as failed.
 * @param {string} task
 * @param {Workflow.AgentOptions} options
 */
async function ask(task, options) {
  try {
    const instructions = `${groundRules}\n\n${options.instructions ?? ""}`.trim();
    return await agent(task + emphasis, { ...options, instructions, readOnly: true });
  } catch (error) {
    if (error.code === "SCHEMA_NONCOMPLIANCE" || /stop reason/.test(error.message)) return null;
    throw error;
  }
}

const survey = await ask(
  `Plan a code review of this repository. Read its README and layout, then split the code under
review into at most ${mostAreas} areas that do not overlap, each small enough for one reviewer to
read whole. If it does not all fit, choose the code where a fault would do most harm, and list the
rest in leftOut. Put the riskiest area first. If there is nothing to review, give no areas.`,
  { label: "survey", schema: surveySchema },
);
if (!survey) throw new Error("the survey failed, so there is nothing to review");
log(`areas: ${survey.areas.map((area) => area.name).join(", ") || "none"}`);

phase("Review");
const reviews = await parallel(
  survey.areas.map((area) => () =>
    ask(
      `Review the area "${area.name}" of this repository. Read all of: ${area.paths.join(", ")}.
A first look suggested these risks: ${area.risks}`,
      { label: `review ${area.name}`, schema: findingsSchema(mostFindings), instructions: reviewing },
    )),
);

// Two reviewers may follow their calls to the same fault.
const byPlace = new Map();
for (const finding of reviews.flatMap((review) => review?.findings ?? [])) {
  const key = `${finding.file}:${finding.line}:${finding.title.toLowerCase()}`;
  if (!byPlace.has(key)) byPlace.set(key, finding);
}
log(`findings to verify: ${byPlace.size}`);

phase("Verify");
const checked = await pipeline([...byPlace.values()], async (finding) => {
  const verdict = await ask(
    `A reviewer claims that this repository has a fault at ${finding.file}:${finding.line}.

Claim: ${finding.title}
Scenario: ${finding.scenario}`,
    { label: `verify ${finding.file}:${finding.line}`, schema: verdictSchema, model: verifier, instructions: verifying },
  );
  return { ...finding, ...verdict };
});
checked.sort(worstFirst);

return {
  confirmed: checked.filter((finding) => finding.real === true),
  dismissed: checked.filter((finding) => finding.real === false),
  unverified: checked.filter((finding) => finding.real === undefined),
  reviewed: survey.areas.filter((_, index) => reviews[index]).map((area) => area.name),
  notReviewed: [...survey.areas.filter((_, index) => !reviews[index]).map((area) => area.name), ...(survey.leftOut ?? [])],
};
