// Gives Codex the settings in `limits.json`, which the adapter has no way to pass on.
//
// Node runs this before the adapter, which then starts `codex app-server` through the function
// that is replaced here. The MCP servers depend on the project, so they are turned off for each thread.

import childProcess from "node:child_process";
import { readFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import process from "node:process";
import { URL } from "node:url";

/**
 * A thread's own settings. Those of a server are in `mcp_servers`, or have keys such as `mcp_servers.NAME.url`.
 * @typedef {{ projects?: Record<string, object>, mcp_servers?: Record<string, object> } & Record<string, unknown>} Config
 * @typedef {(args: string[], cwd: string) => string} RunCodex
 */

const OPENS_A_THREAD = ["thread/start", "thread/resume", "thread/fork"];

/** @type {{ settings: string[], servers: string[] | null, deniedServers: string[], nodeOptions: string }} */
const limits = JSON.parse(readFileSync(new URL("limits.json", import.meta.url), "utf8"));
const { spawn, execFileSync } = childProcess;

/**
 * The servers that a thread would have. A project's count only if the thread trusts it.
 * @param {RunCodex} codex @param {string} cwd @param {Config} config
 */
function serversOf(codex, cwd, config) {
  const trusted = Object.keys(config.projects ?? {}).map((root) => `${JSON.stringify(root)}={trust_level="trusted"}`);
  /** @type {{ name: string }[]} */
  const listed = JSON.parse(codex(["mcp", "list", "--json", "-c", `projects={${trusted.join()}}`], cwd));
  const dotted = Object.keys(config).flatMap((key) => /^mcp_servers\.([^.]+)/.exec(key)?.[1] ?? []);
  return [...listed.map(({ name }) => name), ...Object.keys(config.mcp_servers ?? {}), ...dotted];
}

/** Takes a line that the adapter sends to Codex. @param {RunCodex} codex @param {string} line */
function withServersOff(codex, line) {
  const message = JSON.parse(line);
  // A request with no folder only follows a subagent, which has its parent's settings.
  if (!OPENS_A_THREAD.includes(message.method) || !message.params.cwd) return line;
  /** @type {Config} */
  const config = (message.params.config ??= {});
  for (const name of serversOf(codex, message.params.cwd, config)) {
    if (!limits.deniedServers.includes(name) && limits.servers?.includes(name) !== false) continue;
    // Codex applies the keys in no order, so a whole table could replace a part of it.
    const whole = /** @type {object | undefined} */ (config[`mcp_servers.${name}`]);
    if (config.mcp_servers) config.mcp_servers[name] = { ...config.mcp_servers[name], enabled: false };
    else if (whole) Object.assign(whole, { enabled: false });
    else config[`mcp_servers.${name}.enabled`] = false;
  }
  return `${JSON.stringify(message)}\n`;
}

childProcess.spawn = (command, args, options) => {
  if (!Array.isArray(args) || !args.includes("app-server")) return spawn(command, args, options);
  const env = { ...(options?.env ?? process.env), NODE_OPTIONS: limits.nodeOptions };
  const child = spawn(command, [...args, ...limits.settings.flatMap((setting) => ["-c", setting])], { ...options, env });
  if (!limits.servers && limits.deniedServers.length === 0) return child;

  const start = args.slice(0, args.indexOf("app-server"));
  /** @type {RunCodex} */
  const codex = (more, cwd) => execFileSync(command, [...start, ...more], { cwd, env, encoding: "utf8" });
  const write = child.stdin.write.bind(child.stdin);
  child.stdin.write = (line) => {
    try {
      return write(withServersOff(codex, line));
    } catch (error) {
      // The adapter ignores a failed write, and would wait for ever.
      globalThis.console.error(`Codex's MCP servers could not be turned off: ${error}`);
      return process.exit(1);
    }
  };
  return child;
};
syncBuiltinESMExports();
