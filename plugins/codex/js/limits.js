// Gives Codex the settings in `limits.json`, which the adapter has no way to pass on.
//
// Node runs this before the adapter, which then starts `codex app-server` through the function
// that is replaced here.

import childProcess from "node:child_process";
import { readFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import process from "node:process";
import { URL } from "node:url";

/** @type {{ settings: string[], servers: string[] | null, deniedServers: string[], nodeOptions: string }} */
const limits = JSON.parse(readFileSync(new URL("limits.json", import.meta.url), "utf8"));
const { spawn, execFileSync } = childProcess;

/**
 * The settings that turn off the user's MCP servers, as far as the limits leave them out.
 * @param {string} command @param {string[]} start @param {object} env
 */
function serversOff(command, start, env) {
  if (!limits.servers && limits.deniedServers.length === 0) return [];
  /** @type {{ name: string }[]} */
  const servers = JSON.parse(execFileSync(command, [...start, "mcp", "list", "--json"], { env, encoding: "utf8" }));
  return servers
    .filter(({ name }) => limits.deniedServers.includes(name) || limits.servers?.includes(name) === false)
    .map(({ name }) => `mcp_servers.${name}.enabled=false`);
}

childProcess.spawn = (command, args, options) => {
  if (!Array.isArray(args) || !args.includes("app-server")) return spawn(command, args, options);
  const env = { ...(options?.env ?? process.env), NODE_OPTIONS: limits.nodeOptions };
  const settings = [...limits.settings, ...serversOff(command, args.slice(0, args.indexOf("app-server")), env)];
  return spawn(command, [...args, ...settings.flatMap((setting) => ["-c", setting])], { ...options, env });
};
syncBuiltinESMExports();
