// How each coding agent registers our MCP server, and how its model calls the `workflow` tool.

import { appendFileSync } from "node:fs";
import { join } from "node:path";

import { CODEX_AWAITS_SERVER } from "./logins.mjs";
import { findTool } from "./tools.mjs";

const OVER_STDIO = ["--", "agentprism", "mcp"];
const TOOL = "mcp__agentprism__workflow";

/**
 * `register` takes the daemon's URL for HTTP. `prompt` has the model call the tool with this input.
 * `ask` gives a prompt to the agent's own program, with no terminal. The tool has the approval that a
 * person would give it.
 */
export const HOSTS = {
  claude: {
    register: (world, url) => world.exec("claude", ["mcp", "add", "agentprism", ...(url ? ["--transport", "http", url] : OVER_STDIO)]),
    prompt: (input) => `${findTool(TOOL)}\n@fake call ${TOOL} ${JSON.stringify(input)}`,
    ask: (world, prompt) => world.exec("claude", ["--print", prompt, "--allowedTools", TOOL]),
  },

  codex: {
    async register(world, url) {
      await world.exec("codex", ["mcp", "add", "agentprism", ...(url ? ["--url", url] : OVER_STDIO)]);
      // Codex passes few variables to a server unless they are named. The server's table is the last in the file, so
      // appended lines join it.
      const variables = url ? "" : 'env_vars = ["FAKE_API_KEY"]\n';
      appendFileSync(join(world.env.HOME, ".codex/config.toml"), `${variables}${CODEX_AWAITS_SERVER}default_tools_approval_mode = "approve"\n`);
    },
    prompt: (input) => `@fake call exec text(await tools.${TOOL}(${JSON.stringify(input)}))`,
    ask: (world, prompt) => world.exec("codex", ["exec", "--skip-git-repo-check", prompt]),
  },

  opencode: {
    register: (world, url) => world.exec("opencode", ["mcp", "add", "agentprism", ...(url ? ["--url", url] : OVER_STDIO)]),
    prompt: (input) => `@fake call agentprism_workflow ${JSON.stringify(input)}`,
    // OpenCode escapes the quotes in an argument that has a space, so pass each word as its own argument.
    ask: (world, prompt) => world.exec("opencode", ["run", ...prompt.split(" ")]),
  },
};

/** Has the host's model call the tool. Resolves to all that the model was then sent, as JSON text. */
export async function callFromHost(world, host, input) {
  await HOSTS[host].ask(world, HOSTS[host].prompt(input));
  return JSON.stringify(world.modelRequests.at(-1).body);
}
