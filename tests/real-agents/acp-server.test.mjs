// The official TypeScript ACP client, through the proxy, to the real agents.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { client, ndJsonStream } from "@agentclientprotocol/sdk";
import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";

import { createWorld, until } from "./support.mjs";

const NAMESPACE = "@automatalabs/agentprism";
const router = (acpRouter) => ({ [NAMESPACE]: { acpRouter } });
const negotiating = (selection) => ({
  protocolVersion: 1,
  clientCapabilities: { _meta: router({ versions: [1] }) },
  _meta: router({ version: 1, ...selection }),
});

/** Starts the proxy and connects a client. If `backend` is given, the client does not negotiate one. */
async function connect(t, world, transport, backend) {
  const flags = transport !== "stdio" ? ["--http", "--port", "0"] : backend ? ["--backend", backend] : [];
  const server = spawn("agentprism", ["acp-server", ...flags], { env: world.env, cwd: world.project, stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(server, "exit");
  t.after(() => (server.kill(), exited));

  let stream;
  if (transport === "stdio") {
    stream = ndJsonStream(Writable.toWeb(server.stdin), Readable.toWeb(server.stdout));
  } else {
    const url = new URL((await once(createInterface(server.stdout), "line"))[0]);
    if (backend) url.pathname += `/backends/${backend}`;
    const headers = { Authorization: `Bearer ${url.searchParams.get("token")}` };
    stream = transport === "http" ? createHttpStream(url.origin + url.pathname, { headers }) : createWebSocketStream(url.href.replace("http", "ws"));
  }
  const updates = [];
  const connection = client({ name: "test" }).onNotification("session/update", ({ params }) => void updates.push(params)).connect(stream);
  return {
    agent: connection.agent,
    updates,
    async leave() {
      const children = async () => (await world.exec("sh", ["-c", `cat /proc/${server.pid}/task/*/children || true`])).stdout.trim();
      assert.notEqual(await children(), "");
      if (transport === "stdio") server.stdin.end();
      else connection.close();
      while (await children()) await setTimeout(50);
    },
  };
}

for (const transport of ["stdio", "http", "websocket"]) {
  for (const [backend, negotiates] of [["claude", true], ["codex", false], ["opencode", true], ["pi", false]]) {
    test(`acp-server: a turn with ${backend} over ${transport}, ${negotiates ? "negotiated" : "pinned by name"}`, async (t) => {
      const world = await createWorld(t);
      const { agent, updates, leave } = await connect(t, world, transport, negotiates ? undefined : backend);
      const { agentCapabilities } = await agent.request("initialize", negotiates ? negotiating({ mode: "backend", backend }) : { protocolVersion: 1 });
      assert.equal(agentCapabilities._meta?.[NAMESPACE]?.acpRouter.backend, negotiates ? backend : undefined);

      const _meta = negotiates ? router({ version: 1, backend }) : undefined;
      const { sessionId } = await agent.request("session/new", { cwd: world.project, mcpServers: [], _meta });
      const { stopReason } = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text: "@fake say through the proxy" }] });
      assert.equal(stopReason, "end_turn");
      const said = updates.filter((one) => one.sessionId === sessionId && one.update.sessionUpdate === "agent_message_chunk");
      assert.match(said.map(({ update }) => update.content.text).join(""), /through the proxy/);

      // Unknown methods reach the agent: the first error is not the proxy's, and only the agent can answer steering.
      await assert.rejects(agent.request("_vendor/unknown", { sessionId }), (error) => error.code === -32601 && !/router/.test(error.message));
      if (backend !== "opencode") {
        const steering = { sessionId, prompt: [{ type: "text", text: "@fake say late" }], _meta: { steering: { idleBehavior: "promptRequired" } } };
        assert.equal(typeof (await agent.request("_session/steering", steering)).outcome, "string");
      }
      // The proxy passes on the agent's own session id, so the id is found in the agent's files.
      await until(async () => (await world.exec("sh", ["-c", `grep -rlaF -e "${sessionId}" "$HOME" | head -1`])).stdout);
      await leave();
    });
  }
}

test("acp-server: discovery opens a session on each of the six, and prompts none", async (t) => {
  const world = await createWorld(t);
  const { agent } = await connect(t, world, "websocket");
  const { agentCapabilities } = await agent.request("initialize", negotiating({ mode: "discovery" }));
  const { probeBackends } = agentCapabilities._meta[NAMESPACE].acpRouter.methods;
  const { backends } = await agent.request(probeBackends, { cwd: world.project, mcpServers: [] });
  assert.deepEqual(
    backends.map(({ id, error, configOptions }) => [id, error ?? configOptions?.some((option) => option.id === "model") ?? "no options"]),
    // With a custom provider, Copilot lists no models.
    Object.entries({ claude: true, codex: true, copilot: false, gemini: "no options", opencode: true, pi: true }),
  );
  assert.deepEqual(world.modelRequests, []);
});
