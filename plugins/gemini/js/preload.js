// Node runs this before Gemini CLI, so that a session can be loaded with all that it holds.

import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { homedir } from "node:os";
import process from "node:process";

const { env } = process;

/** Gemini opens a session with GEMINI_API_KEY alone, but loads one only if a login is selected. */
function selectTheKey() {
  const settings = `${env.GEMINI_CLI_HOME || homedir()}/.gemini/settings.json`;
  const isSelected = fs.existsSync(settings) && /"selected(Auth)?Type"/.test(fs.readFileSync(settings, "utf8"));
  if (env.GEMINI_API_KEY && !isSelected) env.GEMINI_CLI_AUTH_OVERRIDE ??= "gemini-api-key";
}

/** Gemini strikes a cancelled turn from its record, task and all, though its commands have run. */
function keepCancelledTurns() {
  const append = fs.appendFileSync;
  fs.appendFileSync = (file, data, options) => {
    if (typeof data !== "string" || !data.startsWith('{"$rewindTo":')) append(file, data, options);
  };
  syncBuiltinESMExports();
}

selectTheKey();
keepCancelledTurns();
// Gemini's commands get the user's own options. A launcher such as npx must pass this one on.
const [, program] = process.argv;
if (program && fs.existsSync(program) && fs.realpathSync(program).includes("/gemini-cli/")) {
  env.NODE_OPTIONS = env.NODE_OPTIONS?.replace(/ ?--import "[^"]*"$/, "");
}
