// Codex streams a command's output only from a moment after its start, and the adapter then drops
// the whole output that comes at the end. So this adds the missing start as one more piece.
//
// Node runs this before the adapter, which then starts `codex app-server` through the function
// that is replaced here.

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import process from "node:process";
import { Transform } from "node:stream";
import { setTimeout } from "node:timers";

const PIECE = "item/commandExecution/outputDelta";
const HEADING = "[printed before all of the above:]";
/** Enough of a command's first pieces to find them again in its whole output. */
const MOST_KEPT = 4096;
/** How long the adapter gets for its own clean-up, once its client and its server have gone. */
const EXIT_WAIT_MS = 50;

/** @type {Map<string, string>} */
const starts = new Map();

/**
 * @param {string} line A line from the server.
 * @returns {string} What to send in front of it.
 */
function missingPiece(line) {
  if (!line.includes("commandExecution")) return "";
  const { method, params } = JSON.parse(line);
  if (method === PIECE) starts.set(params.itemId, ((starts.get(params.itemId) ?? "") + params.delta).slice(0, MOST_KEPT));
  if (method !== "item/completed") return "";

  const { id, aggregatedOutput } = params.item;
  const start = starts.get(id);
  starts.delete(id);
  const whole = aggregatedOutput ?? "";
  const missed = start && start.length < MOST_KEPT ? whole.lastIndexOf(start) : whole.indexOf(start ?? "");
  if (missed <= 0) return "";
  const delta = `${whole.endsWith("\n") ? "" : "\n"}${HEADING}\n${whole.slice(0, missed)}`;
  return `${JSON.stringify({ method: PIECE, params: { threadId: params.threadId, turnId: params.turnId, itemId: id, delta } })}\n`;
}

const { spawn } = childProcess;

childProcess.spawn = (command, args, options) => {
  if (!Array.isArray(args) || !args.includes("app-server")) return spawn(command, args, options);
  const env = { ...(options?.env ?? process.env) };
  env.NODE_OPTIONS = env.NODE_OPTIONS?.replace(/ ?--import "[^"]*\/agentprism-output\.mjs"/, "") || undefined;
  const child = spawn(command, args, { ...options, env });
  // The adapter forgets to clear a timer, which keeps it and each run alive for 2 s more.
  child.on("close", () => process.stdin.destroyed && setTimeout(() => process.exit(), EXIT_WAIT_MS).unref());

  let unfinished = "";
  const completer = new Transform({
    decodeStrings: false,
    transform(text, _encoding, done) {
      const [first, ...rest] = text.split("\n");
      const lines = [unfinished + first, ...rest];
      unfinished = lines.pop() ?? "";
      done(null, lines.map((line) => `${missingPiece(line)}${line}\n`).join(""));
    },
  });
  child.stdout = child.stdout.setEncoding("utf8").pipe(completer);
  return child;
};
syncBuiltinESMExports();
