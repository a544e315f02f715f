// Follows a page of the manual as its reader would, from the Markdown itself.
//
//   ```sh                 runs in the page's one bash, and must succeed
//   ```LANG title="PATH"  is saved there. TOML is added to the file, as the pages ask.
//   ```text               is what the last commands printed, in order, with … for any text
//
// Any other block fails, unless the page's test says that it cannot be run.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { text as readText } from "node:stream/consumers";

import { until } from "./support.mjs";

export const readPage = (page) => readFileSync(join(import.meta.dirname, page), "utf8");

/** The page's fenced blocks, each with the `##` heading that it is under. */
export function blocksOf(page) {
  const blocks = [];
  let section;
  for (const [, heading, info, body] of readPage(page).matchAll(/^## ([^\n]*)|^```([^\n]*)\n(.*?)^```$/gms)) {
    if (heading) section = heading;
    else blocks.push({ section, language: info.split(" ")[0], title: /title="(.*)"/.exec(info)?.[1], body });
  }
  assert.equal(readPage(page).match(/```|~~~/g)?.length ?? 0, blocks.length * 2, `${page} has a fence that is indented or not closed`);
  return blocks;
}

/** Resolves to the URL of a server that ends with the test. */
export async function listen(t, handler) {
  const server = createServer({ keepAliveTimeout: 0 }, handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * The manual's prompts have no `@fake` lines, so a proxy adds them on the way to the model. `cues` maps
 * a piece of a prompt to the lines that go before it, and may be changed later.
 */
export async function scriptModel(t, world, cues) {
  const model = world.env.ANTHROPIC_BASE_URL;
  const inJson = (text) => JSON.stringify(text).slice(1, -1);
  world.logIn(await listen(t, async (request, response) => {
    try {
      let body = await readText(request);
      for (const [cue, lines] of Object.entries(cues)) body = body.replaceAll(inJson(cue), () => inJson(["", ...lines, cue].join("\n")));
      const reply = await fetch(model + request.url, { method: request.method, body: body || undefined });
      response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") }).end(await reply.text());
    } catch (error) {
      response.destroy(error);
    }
  }));
}

/** Leaves only these of the tests' programs on the world's `PATH`, beside Node and the system's. */
export function installOnly(world, programs) {
  const bin = join(world.env.HOME, "../bin");
  mkdirSync(bin);
  for (const program of programs) {
    const path = process.env.PATH.split(":").map((folder) => join(folder, program)).find(existsSync);
    symlinkSync(realpathSync(path), join(bin, program));
  }
  world.env.PATH = [bin, dirname(process.execPath), "/usr/bin", "/bin"].join(":");
}

/** One bash, so that variables and jobs last from block to block. It and its jobs end with the test. */
function openShell(t, world) {
  const folder = mkdtempSync(join(world.env.TMPDIR, "shell-"));
  const bash = spawn("bash", ["-euo", "pipefail"], { env: world.env, cwd: world.project, detached: true, stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => {
    try {
      process.kill(-bash.pid, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  });
  const replies = createInterface({ input: bash.stdout })[Symbol.asyncIterator]();
  let count = 0;

  /** Resolves to a function that gives what the commands have printed so far. */
  return async (commands) => {
    const file = join(folder, String(++count));
    writeFileSync(file, commands);
    bash.stdin.write(`source '${file}' </dev/null >'${file}.out' 2>&1; echo\n`);
    const { done } = await replies.next();
    const printed = () => readFileSync(`${file}.out`, "utf8");
    assert.ok(!done, `these commands failed:\n${commands}\n${printed()}`);
    return printed;
  };
}

function patternOf(sample) {
  const pieces = sample.trim().split(/\s*…\s*|\n/).map((piece) => piece.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(pieces.join(".*"), "s");
}

/**
 * Resolves to a function that gives the output of the last block with some text in it.
 *
 * `notRun` lists the `commands` and `sections` to leave out. `before` maps a piece of a command to a
 * function, which is awaited before the first block that has it.
 */
export async function follow(t, world, page, { notRun, before = {} }) {
  const run = openShell(t, world);
  const hooks = new Map(Object.entries(before));
  const ran = [];

  for (const { section, language, title, body } of blocksOf(page)) {
    if (notRun.sections.includes(section)) continue;
    if (title) {
      const path = resolve(world.project, title.replace(/^~/, world.env.HOME));
      mkdirSync(dirname(path), { recursive: true });
      (language === "toml" ? appendFileSync : writeFileSync)(path, body);
    } else if (language === "sh") {
      for (const [piece, hook] of hooks) if (body.includes(piece) && hooks.delete(piece)) await hook();
      const commands = body.split("\n").filter((line) => !notRun.commands.includes(line)).join("\n");
      ran.push({ commands, printed: await run(commands) });
    } else {
      assert.equal(language, "text", `${page} has a block that nothing runs:\n${body}`);
      const { commands, printed } = ran.at(-1);
      // If the wait is in vain, the assertion below shows what the job printed instead.
      if (commands.endsWith("&\n")) await until(() => patternOf(body).test(printed())).catch(() => {});
      assert.match(printed(), patternOf(body));
    }
  }

  assert.deepEqual([...hooks.keys()], [], `${page} no longer has these commands`);
  return (piece) => {
    const block = ran.findLast(({ commands }) => commands.includes(piece));
    assert.ok(block, `${page} no longer has the command ${piece}`);
    return block.printed();
  };
}
