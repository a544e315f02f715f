// Tools for agentprism. `host.d.ts` lists what they can ask of the machine.

import { machine } from "./agentprism.js";

/** @type {import("./agentprism.js").Plugin} */
export default {
  name: "{name}",
  version: "0.1.0",

  // What the user is asked to grant: `reads`, `writes`, `hosts` and `commands`.
  needs: { reads: ["."] },

  // What the user can set. Import `setting` as well, and call `setting("token")` in a tool.
  settings: {
    // url: { kind: "host", description: "The server's address.", required: true },
    // token: { kind: "secret", variable: "ACME_TOKEN", description: "An API token." },
  },

  tools: {
    lines: {
      description: "Counts the lines of a file.",
      input: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
      output: { type: "integer" },
      run({ path }) {
        const lines = new TextDecoder().decode(machine.readFile(path)).split("\n");
        return lines.at(-1) === "" ? lines.length - 1 : lines.length;
      },
    },
  },
};
