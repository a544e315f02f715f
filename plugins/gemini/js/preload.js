// Node runs this before Gemini CLI. It works around two things that stop a session from being
// loaded whole.

import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { homedir } from "node:os";
import process from "node:process";

const { env } = process;

/**
 * Gemini opens a new session with GEMINI_API_KEY alone, but loads a session only if a login method
 * is selected.
 */
function selectTheKey() {
  const settings = `${env.GEMINI_CLI_HOME || homedir()}/.gemini/settings.json`;
  const isSelected = fs.existsSync(settings) && /"selected(Auth)?Type"/.test(fs.readFileSync(settings, "utf8"));
  if (env.GEMINI_API_KEY && !isSelected) env.GEMINI_CLI_AUTH_OVERRIDE ??= "gemini-api-key";
}

/**
 * Gemini erases a cancelled turn from its record, prompt included, although the turn's commands
 * have run.
 */
function keepCancelledTurns() {
  const append = fs.appendFileSync;
  fs.appendFileSync = (file, data, options) => {
    if (typeof data !== "string" || !data.startsWith('{"$rewindTo":')) append(file, data, options);
  };
  syncBuiltinESMExports();
}

selectTheKey();
keepCancelledTurns();
// Take this script out of NODE_OPTIONS so that Gemini's commands do not load it. A launcher such as
// npx must keep it, to pass it on to Gemini.
const [, program] = process.argv;
if (program && fs.existsSync(program) && fs.realpathSync(program).includes("/gemini-cli/")) {
  env.NODE_OPTIONS = env.NODE_OPTIONS?.replace(/ ?--import "[^"]*"$/, "");
}
