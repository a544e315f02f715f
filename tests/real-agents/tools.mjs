// Lines of a prompt that have each backend's model use one of its own tools.

const call = (tool, input) => `@fake call ${tool} ${JSON.stringify(input)}`;
const inCode = (tool, input) => `@fake call exec text(await tools.${tool}(${JSON.stringify(input)}))`;

export const BACKENDS = ["claude", "codex", "copilot", "gemini", "opencode", "pi"];

/** A directive that submits `value` to the tool for structured answers. */
export const submit = (value) => call("StructuredOutput", value);

/** Claude lists an MCP tool only once the model has searched for it. */
export const findTool = (name) => call("ToolSearch", { query: `select:${name}`, max_results: 1 });

export function shell(backend, command) {
  if (backend === "codex") return inCode("exec_command", { cmd: command });
  return call({ claude: "Bash", gemini: "run_shell_command" }[backend] ?? "bash", { command, description: "A test" });
}

/** Like `shell`, for a command that waits. After 10 s Codex goes on without the result, unless it is asked to wait. */
export function longShell(backend, command) {
  if (backend !== "codex") return shell(backend, command);
  const start = `let ran = await tools.exec_command(${JSON.stringify({ cmd: command })})`;
  return `@fake call exec ${start}; while (ran.session_id) ran = await tools.write_stdin({ session_id: ran.session_id, chars: "" }); text(ran)`;
}

/** A command that makes the file `waiting`, and ends once there is a file `go`. */
export const WAIT = "touch waiting; until [ -e go ]; do sleep 0.1; done";

/** `path` is absolute, here and below. */
export const read = (backend, path) =>
  ({
    claude: call("Read", { file_path: path }),
    codex: shell("codex", `cat ${path}`),
    copilot: call("view", { path }),
    gemini: call("read_file", { file_path: path }),
    opencode: call("read", { filePath: path }),
    pi: call("read", { path }),
  })[backend];

export const create = (backend, path) =>
  ({
    claude: call("Write", { file_path: path, content: "x" }),
    codex: inCode("apply_patch", `*** Begin Patch\n*** Add File: ${path}\n+x\n*** End Patch`),
    copilot: call("create", { path, file_text: "x" }),
    gemini: call("write_file", { file_path: path, content: "x" }),
    opencode: call("write", { filePath: path, content: "x" }),
    pi: call("write", { path, content: "x" }),
  })[backend];

/** Directives that start a subagent with these lines, and wait for it. pi has no subagents, so it gets none. */
export function subagent(backend, lines) {
  const ending = backend === "gemini" ? call("complete_task", { result: { response: "subagent done" } }) : "@fake say subagent done";
  const prompt = [...lines, ending, ""].join("\n");
  return {
    claude: [call("Agent", { description: "A test", subagent_type: "general-purpose", prompt })],
    codex: [call("spawn_agent", { task_name: "helper", fork_turns: "none", message: prompt }), call("wait_agent", { timeout_ms: 60000 })],
    copilot: [call("task", { name: "helper", description: "A test", agent_type: "general-purpose", prompt })],
    gemini: [call("invoke_agent", { agent_name: "generalist", prompt })],
    opencode: [call("task", { description: "A test", subagent_type: "general", prompt })],
    pi: [],
  }[backend];
}

/** The options with which each backend asks for no permission. */
export const UNASKED = {
  claude: { mode: "bypassPermissions" },
  codex: { mode: "agent-full-access" },
  copilot: { configOptions: { allow_all: "on" } },
  gemini: { mode: "yolo" },
};
