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
 * @typedef {(args: string[], cwd: string) => Promise<string>} RunCodex
 */

const OPENS_A_THREAD = ["thread/start", "thread/resume", "thread/fork"];

/** @type {{ settings: string[], servers: string[] | null, deniedServers: string[], nodeOptions: string }} */
const limits = JSON.parse(readFileSync(new URL("limits.json", import.meta.url), "utf8"));
const { spawn, execFile } = childProcess;

/**
 * The servers that a thread would have, with its project trusted.
 * @param {RunCodex} codex @param {string} cwd @param {Config} config
 */
async function serversOf(codex, cwd, config) {
  const roots = new Set([cwd, ...Object.keys(config.projects ?? {})]);
  const trusted = [...roots].map((root) => `${JSON.stringify(root)}={trust_level="trusted"}`);
  /** @type {{ name: string }[]} */
  const listed = JSON.parse(await codex(["mcp", "list", "--json", "-c", `projects={${trusted.join()}}`], cwd));
  const dotted = Object.keys(config).flatMap((key) => /^mcp_servers\.([^.]+)/.exec(key)?.[1] ?? []);
  return [...listed.map(({ name }) => name), ...Object.keys(config.mcp_servers ?? {}), ...dotted];
}

/** @param {RunCodex} codex @param {string} cwd @param {Config} config */
async function withServersOff(codex, cwd, config) {
  for (const name of await serversOf(codex, cwd, config)) {
    if (!limits.deniedServers.includes(name) && limits.servers?.includes(name) !== false) continue;
    // Codex applies the keys in no fixed order, so a whole table could overwrite a dotted key.
    // Change the table if there is one.
    const whole = /** @type {object | undefined} */ (config[`mcp_servers.${name}`]);
    if (config.mcp_servers) config.mcp_servers[name] = { ...config.mcp_servers[name], enabled: false };
    else if (whole) Object.assign(whole, { enabled: false });
    else config[`mcp_servers.${name}.enabled`] = false;
  }
  return config;
}

/**
 * Invalid settings, which Codex refuses with this text in its error. So one thread fails, and the
 * others go on.
 * @param {unknown} error
 */
const refusal = (error) => ({ mcp_servers: `they could not be listed, so the call's limits would not hold. ${error}` });

childProcess.spawn = (command, args, options) => {
  if (!Array.isArray(args) || !args.includes("app-server")) return spawn(command, args, options);
  const env = { ...(options?.env ?? process.env), NODE_OPTIONS: limits.nodeOptions };
  const child = spawn(command, [...args, ...limits.settings.flatMap((setting) => ["-c", setting])], { ...options, env });
  if (!limits.servers && limits.deniedServers.length === 0) return child;

  const start = args.slice(0, args.indexOf("app-server"));
  /** @type {RunCodex} */
  const codex = (more, cwd) =>
    new Promise((resolve, reject) => {
      execFile(command, [...start, ...more], { cwd, env }, (error, stdout, stderr) => (error ? reject(stderr || error) : resolve(stdout)));
    });
  const write = child.stdin.write.bind(child.stdin);
  child.stdin.write = (line) => {
    const { method, params, ...rest } = JSON.parse(line);
    // A request with no folder returns to a thread that is already open.
    if (!OPENS_A_THREAD.includes(method) || !params.cwd) return write(line);
    withServersOff(codex, params.cwd, params.config ?? {})
      .catch(refusal)
      .then((config) => write(`${JSON.stringify({ ...rest, method, params: { ...params, config } })}\n`));
    return true;
  };
  return child;
};
syncBuiltinESMExports();
