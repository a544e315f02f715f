// Never run: script-types gives it to tsc, which fails if an expected error does not occur.

export const meta = { name: "types", description: "Uses of the types", phases: [{ title: "One" }], extra: 1 };

/**
 * `typeOf(value).is(other)` compiles only if both have the same type, and that is not `any`.
 * @type {<A>(value: A) => {is<B>(other: B, ...same: 0 extends 1 & A ? [never] : [A, B] extends [B, A] ? [] : [never]): void}}
 */
const typeOf = args;
/** @type {<T>(value: T) => T | null} */
const orNull = args;
const [string, number, boolean] = [String(), Number(), Boolean()];

// @ts-expect-error: a misspelt option
await agent("a", { shema: {} });
// @ts-expect-error: a misspelt option beside good ones
await agent("a", { label: "a", schema: { type: "string" }, isolaton: "worktree" });
// @ts-expect-error: a value that the option does not take
await agent("a", { effort: "huge" });
// @ts-expect-error: a misspelt option
await checkpoint("a", { headles: "pause" });
// @ts-expect-error: the answer may be null
(await agent("a")).trim();
// @ts-expect-error: promises in place of functions
await parallel([agent("a")]);
// @ts-expect-error: a second argument
phase("One", { budget: 1 });
// @ts-expect-error: not a member
log(process.env);

typeOf(await agent("a")).is(orNull(string));
typeOf(await agent("a", { label: "a", tier: "mine" })).is(orNull(string));
typeOf(await agent("a", { schema: { type: ["integer", "null"] } })).is(orNull(number));

const found = await agent("a", {
  schema: {
    type: "object",
    properties: { files: { type: "array", items: { type: "string" } }, size: { enum: ["s", "l"] } },
    required: ["files"],
  },
});
if (found) {
  typeOf(found.files).is([string]);
  // @ts-expect-error: not required
  log(found.size.length);
  // @ts-expect-error: not one of the choices
  log(found.size === "m");
  // @ts-expect-error: not in the schema
  log(found.file);
}

const widened = { type: "object", properties: {} };
log((await agent("a", { schema: widened })).anything);

const [text, count] = await parallel([() => agent("a"), () => number]);
typeOf(text).is(orNull(string));
typeOf(count).is(orNull(number));
typeOf(await parallel([1, 2].map((n) => () => agent(`${n}`)))).is([orNull(string)]);
typeOf(await pipeline([1], (n) => agent(`${n}`), (answer, n) => answer?.length === n)).is([orNull(boolean)]);
await pipeline([1], (n) => n, (n) => n, (n) => n, (n, item) => n + item);

const gated = await gate((feedback) => agent(`${feedback}`), async (value) => ({ ok: !value, feedback: string }));
typeOf(gated.value).is(orNull(string));
typeOf(gated.verdict.feedback).is(string);
typeOf(await retry(() => agent("a"), { until: (value) => value?.length })).is(orNull(string));
typeOf(await loopUntilDry({ round: async () => [await agent("a")], key: (item) => item.length })).is([string]);
typeOf((await verify("a", { lens: ["a", "b"] })).real).is(boolean);
log((await judgePanel(["a"], { judges: 1 }))?.attempt.length);
log((await completenessCheck("a", []))?.missing?.length);

await workflow({ scriptPath: "a.js" }, { cwd, same: process.cwd() });
await sleep(budget.total ?? budget.remaining() - budget.spent());
await new Promise((resolve) => clearTimeout(setTimeout(resolve, 1)));
console.warn("a", 1);

typeOf(await tool("workspace.glob", { pattern: "*" })).is([string]);
typeOf((await tool("workspace.run", { command: ["ls"] }, { timeoutMs: 1 })).exitCode).is(number);
log((await tool("other.tool", { any: 1 })).anything);
// @ts-expect-error The command is an array.
await tool("workspace.run", { command: "ls" });
await agent("a", { hostTools: ["workspace"], mcpServers: [{ name: "a", command: "a", permissions: { network: false } }] });

await agent("a", { model: ["claude", "codex"], readOnly: true, tools: ["Read"], disallowedTools: "Bash, Edit" });
await verify("a", { readOnly: false });
await completenessCheck("a", [], { readOnly: false });
// @ts-expect-error: not a boolean
await agent("a", { readOnly: "yes" });
// @ts-expect-error: the limits are the session's
await agent("a").queue("b", { readOnly: true });

const author = agent("a", { thread: "t", schema: { type: "integer" } });
typeOf(await author.queue("b")).is(orNull(string));
typeOf(await author.fork("c", { schema: { type: "boolean" } }).queue("d", { schema: { type: "number" } })).is(orNull(number));
// @ts-expect-error: the model is the session's
await author.queue("b", { model: "other" });

const tree = await worktree({ label: "a", base: "working", setup: ["npm", "ci"], timeoutMs: 1 });
typeOf(await tree.diff()).is(string);
await worktree({ base: tree });
await agent("a", { worktree: tree });
await agent("a", { worktree: tree.branch });
await tool("workspace.run", { command: ["cat"], stdin: "a", env: { CI: "1" } }, { worktree: { ...tree } });
typeOf((await tool("workspace.write", { path: "a", content: "b" }, { worktree: tree })).bytes).is(number);
typeOf(await author.worktree).is(orNull(tree));
// @ts-expect-error: a failed slot is no worktree
await agent("a", { worktree: orNull(tree) });
// @ts-expect-error: not awaited
await agent("a", { worktree: worktree() });
// @ts-expect-error: the worktree is the session's
await author.queue("b", { worktree: tree });
// @ts-expect-error: the command is an array
await worktree({ setup: "npm ci" });

const all = await merge([...(await parallel([() => tree])), "main"], {
  resolve: ({ worktree, files }) => agent(files.join(), { worktree }),
});
typeOf(all.worktree).is(tree);
typeOf(all.merged).is([string]);
typeOf(all.conflicts[0].reason).is(string);
// @ts-expect-error: not awaited
await merge([worktree()]);
