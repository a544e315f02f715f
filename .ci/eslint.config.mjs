import js from "@eslint/js";
import globals from "globals";

const WORKFLOW_GLOBALS = [
  "agent", "args", "budget", "checkpoint", "clearTimeout", "completenessCheck", "console", "cwd", "gate",
  "judgePanel", "log", "loopUntilDry", "merge", "parallel", "phase", "pipeline", "process", "retry",
  "setTimeout", "sleep", "tool", "verify", "workflow", "worktree",
  "atob", "btoa", "DOMException", "structuredClone", "TextDecoder", "TextEncoder", "URL", "URLSearchParams",
];

/** A workflow is the body of an async function, which no source type describes. */
const asFunctionBody = {
  meta: { name: "workflow" },
  /** @param {string} text */
  preprocess: (text) => [`${text.replace("export const meta =", "(async () => { void")}\n})();`],
  /** @param {unknown[][]} messages */
  postprocess: (messages) => messages.flat(),
};

export default [
  js.configs.recommended,
  { files: ["tests/**/*.mjs"], languageOptions: { globals: globals.node } },
  { files: ["host/service/scaffold/js/*.js"], languageOptions: { globals: globals.worker } },
  { files: ["**/*.workflow.js"], processor: asFunctionBody },
  {
    files: ["**/*.workflow.js", "examples/lib/*.js"],
    languageOptions: { globals: Object.fromEntries(WORKFLOW_GLOBALS.map((name) => [name, "readonly"])) },
  },
];
