// The rules of the fake model's prompt cache. No agent takes part.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createWorld, until } from "./support.mjs";

const block = (letter, tokens) => ({ type: "text", text: letter.repeat(4 * tokens) });
const marked = (unmarked) => ({ ...unmarked, cache_control: { type: "ephemeral" } });
const user = (...content) => ({ messages: [{ role: "user", content }] });
const [LONG, SHORT] = [block("a", 2000), block("b", 10)];
const TOOLS = [{ name: "one" }];

const post = (world, body) =>
  fetch(`${world.env.ANTHROPIC_BASE_URL}/v1/messages`, { method: "POST", body: JSON.stringify({ model: "one", ...body }) });

/** Resolves to the tokens that the reply reports, as [read, written, plain]. */
async function send(world, body) {
  const reply = await (await post(world, body)).text();
  const { usage } = body.stream ? JSON.parse(/^data: (.*)/m.exec(reply)[1]).message : JSON.parse(reply);
  return [usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens];
}

async function createCachingWorld(t) {
  const world = await createWorld(t);
  await world.simulateCache();
  return world;
}

/** Sends each `[body, expected tokens]` in turn. */
async function check(t, ...steps) {
  const world = await createCachingWorld(t);
  for (const [index, [body, expected]] of steps.entries()) assert.deepEqual(await send(world, body), expected, `request ${index}`);
  return world;
}

test("the counts are fixed until the cache is turned on", async (t) => {
  assert.deepEqual(await send(await createWorld(t), user(marked(LONG))), [40, 0, 60]);
});

test("a marked prefix is written once, then read, and each is billed at its rate", async (t) => {
  const body = user(marked(LONG), SHORT);
  const world = await check(t, [body, [0, 2000, 10]], [{ ...body, stream: true }, [2000, 0, 10]]);
  assert.equal(world.billedInput(), 2500 + 10 + 200 + 10);
});

test("only marked blocks get entries", (t) =>
  check(t, [user(LONG), [0, 0, 2000]], [user(LONG, marked(SHORT)), [0, 2010, 0]], [user(marked(LONG)), [0, 2000, 0]]));

test("a block that differs only at its end is a miss", (t) =>
  check(t, [user(marked(LONG)), [0, 2000, 0]], [user(marked({ ...LONG, text: `${LONG.text}tail` })), [0, 2001, 0]]));

test("the longest entry is read, and the rest is written up to the last mark", (t) =>
  check(t,
    [user(marked(LONG), marked(SHORT)), [0, 2010, 0]],
    [user(marked(LONG), SHORT, marked(SHORT), SHORT), [2010, 10, 10]],
    [user(marked(LONG), marked(block("c", 5))), [2000, 5, 0]]));

test("an entry is found up to 20 blocks before a mark, and never after one", (t) =>
  check(t,
    [user(marked(LONG)), [0, 2000, 0]],
    [user(LONG, ...Array(20).fill(SHORT), marked(SHORT)), [0, 2210, 0]],
    [user(LONG, ...Array(19).fill(SHORT), marked(SHORT)), [2000, 200, 0]],
    [user(LONG), [0, 0, 2000]]));

test("a prefix under 1,024 tokens is not cached", (t) =>
  check(t, ...Array(2).fill([user(marked(block("a", 1023))), [0, 0, 1023]]), [user(marked(block("a", 1024))), [0, 1024, 0]]));

test("the prefix is of one model, and runs through tools, system and messages", (t) => {
  const body = { tools: TOOLS, system: [marked(LONG)], ...user(marked(SHORT)) };
  return check(t,
    [body, [0, 2014, 0]],
    [{ ...body, ...user(marked(block("c", 10))) }, [2004, 10, 0]],
    [{ ...body, system: LONG.text }, [2014, 0, 0]],
    [{ ...body, system: [marked(block("c", 2000))] }, [0, 2014, 0]],
    [{ ...body, tools: [{ name: "two" }] }, [0, 2014, 0]],
    [{ ...body, model: "two" }, [0, 2014, 0]]);
});

test("Claude Code's attribution block is no part of the prefix", (t) => {
  const from = (version) => ({ system: [{ type: "text", text: `x-anthropic-billing-header: cc_version=${version};` }, marked(LONG)], ...user(SHORT) });
  return check(t, [from("1.a"), [0, 2000, 10]], [from("1.b"), [2000, 0, 10]]);
});

test("an entry can be read only once the reply that wrote it has begun", async (t) => {
  const world = await createCachingWorld(t);
  const body = user(marked(LONG));
  await world.holdAfter(0);
  // The model holds this request, which fails when the model closes at the end of the test.
  post(world, body).catch(() => {});
  await until(() => world.modelRequests.length === 1);
  await world.slow(0);
  assert.deepEqual(await send(world, body), [0, 2000, 0]);
  assert.equal(world.billedInput(), 2500);
});

test("a reply that has begun writes its entries, and a rejected request does not", async (t) => {
  const world = await createCachingWorld(t);
  const saying = (text) => ({ tools: TOOLS, stream: true, ...user(marked(LONG), { type: "text", text }) });
  assert.equal((await post(world, saying("@fake fail 529"))).status, 529);
  await post(world, saying("@fake hang"));
  assert.equal(world.modelRequests.at(-1).usage.cache_creation_input_tokens, 2004);
  assert.deepEqual(await send(world, saying("next")), [2004, 0, 1]);
});
