// A program in a pseudo-terminal, as a person would use it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { stripVTControlCharacters } from "node:util";

import { until } from "./support.mjs";

/** Answers the questions that Claude Code asks when it first starts in a terminal. */
export function introduceToClaude(world) {
  const file = join(world.env.HOME, ".claude.json");
  const known = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
  const customApiKeyResponses = { approved: [world.env.ANTHROPIC_API_KEY], rejected: [] };
  const projects = { [world.project]: { ...known.projects?.[world.project], hasTrustDialogAccepted: true } };
  writeFileSync(file, JSON.stringify({ ...known, hasCompletedOnboarding: true, customApiKeyResponses, projects }));
}

/** `command` is a line for a shell. */
export function openTerminal(test, world, command) {
  const child = spawn("script", ["-qefc", `stty cols 160 rows 60; exec ${command}`, "/dev/null"], {
    env: { ...world.env, TERM: "xterm-256color" },
    cwd: world.project,
  });
  test.after(() => child.kill());
  // An Enter may be on its way as the program exits.
  child.stdin.on("error", (error) => assert.equal(error.code, "EPIPE"));
  const exit = once(child, "exit");
  let printed = "";
  child.stdout.setEncoding("utf8").on("data", (piece) => (printed += piece));
  // A program may move its cursor in place of printing a space.
  const squeezed = (text) => stripVTControlCharacters(text).replace(/\s/g, "");
  const shows = (text) => squeezed(printed).includes(squeezed(text));
  const expect = (text) => until(() => shows(text)).catch(() => Promise.reject(new Error(`no "${text}" in:\n${stripVTControlCharacters(printed)}`)));

  return {
    expect,
    /** Types a line, and presses Enter until it has had its effect: one that comes too soon counts as part of a paste. */
    async enter(line, isTaken) {
      printed = "";
      child.stdin.write(line);
      await expect(line);
      await until(async () => {
        await setTimeout(700);
        return isTaken() || !child.stdin.write("\r");
      });
    },
    hasExited: () => child.exitCode !== null,
    exitCode: async () => (await exit)[0],
  };
}
