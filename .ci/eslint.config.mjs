import js from "@eslint/js";
import globals from "globals";

const WORKFLOW_GLOBALS = [
  "agent", "args", "budget", "checkpoint", "clearTimeout", "completenessCheck", "console", "cwd", "gate",
  "judgePanel", "log", "loopUntilDry", "merge", "parallel", "phase", "pipeline", "process", "retry",
  "setTimeout", "sleep", "tool", "verify", "workflow", "worktree",
];

/** A workflow is the body of an async function, which no source type describes. */
const asFunctionBody = {
  meta: { name: "workflow" },
  /** @param {string} text */
  preprocess: (text) => [`(async () => {${text.replace("export const meta =", "void")}\n})();`],
  /** @param {unknown[][]} messages */
  postprocess: (messages) => messages.flat(),
};

export default [
  js.configs.recommended,
  { files: ["tests/**/*.mjs"], languageOptions: { globals: globals.node } },
  { files: ["host/service/scaffold/js/*.js"], languageOptions: { globals: globals.worker } },
  {
    files: ["**/*.workflow.js"],
    processor: asFunctionBody,
    languageOptions: { globals: Object.fromEntries(WORKFLOW_GLOBALS.map((name) => [name, "readonly"])) },
  },
];
