// Lets Gemini CLI load a session when its only login is GEMINI_API_KEY.
//
// It opens a new session with that key, but loads one only if a way to log in has been selected.
// Node runs this first. It selects the key, unless the user's settings select anything.

import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import process from "node:process";

const { env } = process;
const settings = `${env.GEMINI_CLI_HOME || homedir()}/.gemini/settings.json`;
if (!existsSync(settings) || !/"selected(Auth)?Type"/.test(readFileSync(settings, "utf8"))) {
  env.GEMINI_CLI_AUTH_OVERRIDE ??= "gemini-api-key";
}
// The agent's commands get the user's own options.
env.NODE_OPTIONS = env.NODE_OPTIONS?.replace(/ ?--import "[^"]*"$/, "");
