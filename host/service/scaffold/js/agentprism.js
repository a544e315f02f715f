// Connects `plugin.js` to the interfaces in `wit/`. You need not edit this file.

import * as hostCommands from "agentprism:tool/commands@0.1.0";
import * as hostMachine from "agentprism:tool/machine@0.1.0";
import plugin from "./plugin.js";

// Use these three only inside a tool's `run`. The top level of `plugin.js` runs during the build.
export { get as setting } from "agentprism:plugin/settings@0.1.0";

/** @type {typeof hostMachine} */
export const machine = {
  ...hostMachine,
  writeFile: (path, contents) => hostMachine.writeFile(path, bytes(contents)),
  http: (request) => hostMachine.http({ ...request, body: bytes(request.body) }),
};

/** @type {typeof hostCommands} */
export const commands = { run: (command) => hostCommands.run({ ...command, stdin: bytes(command.stdin) }) };

/**
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} [version]
 * @property {string} [homepage]
 * @property {Needs} [needs]
 * @property {Record<string, Setting>} [settings] The keys of `[plugins.NAME]` in the user's configuration.
 * @property {Record<string, Tool>} tools Scripts call each as `PLUGIN.KEY`.
 */

/**
 * What the user is asked to grant when the plugin is installed.
 * @typedef {object} Needs
 * @property {string[]} [reads] Paths, from the project or from `~`.
 * @property {string[]} [writes] What may be written may be read.
 * @property {string[]} [hosts] Origins, such as `https://api.example.com`.
 * @property {string[]} [commands] Exact commands. A last `*` stands for any more arguments.
 * @property {boolean} [policyCommands] It may also run the `commands` of the user's policy.
 */

/**
 * A tool may send requests to the origin of a `host`. A `secret` is read from its `variable`, and
 * is hidden in all that agentprism stores or shows.
 * @typedef {{ description: string, required?: boolean }
 *   & ({ kind: "text" | "host" } | { kind: "secret", variable: string })} Setting
 */

/**
 * @typedef {object} Tool
 * @property {string} description
 * @property {object} input The JSON Schema of an object. The host checks each input against it.
 * @property {object} [output] The host checks each result against it, and makes mock results from it.
 * @property {(input: any) => unknown} run Returns JSON data or a promise of it, and throws to fail the call.
 */

// The descriptions are made while the component is built, so a mistake in them fails the build.
const descriptor = {
  id: text(plugin.name, "name"),
  tools: Object.entries(plugin.tools).map(describeTool),
  needs: {
    read: needed("reads"),
    write: needed("writes"),
    hosts: needed("hosts"),
    commands: needed("commands"),
    policyCommands: Boolean(plugin.needs?.policyCommands),
  },
};

const about = {
  version: plugin.version === undefined ? undefined : text(plugin.version, "version"),
  homepage: plugin.homepage === undefined ? undefined : text(plugin.homepage, "homepage"),
  settings: Object.entries(plugin.settings ?? {}).map(describeSetting),
};

export const manifest = { describe: () => about };

export const tools = {
  describe: () => descriptor,

  /**
   * @param {string} key
   * @param {string} input
   */
  async call(key, input) {
    try {
      if (!Object.hasOwn(plugin.tools, key)) throw new Error(`${plugin.name} has no tool named ${key}`);
      return JSON.stringify(await plugin.tools[key].run(JSON.parse(input))) ?? "null";
    } catch (error) {
      // The bindings turn a thrown string into the call's `err`, but trap on a thrown `Error`.
      throw messageOf(error);
    }
  },
};

/** @param {[string, Tool]} entry */
function describeTool([key, { description, input, output, run }]) {
  if (typeof run !== "function") throw mistake(`tools.${key}.run`, "a function");
  return {
    name: key,
    description: text(description, `tools.${key}.description`),
    inputSchema: schema(input, `tools.${key}.input`),
    outputSchema: output === undefined ? undefined : schema(output, `tools.${key}.output`),
  };
}

/** @param {[string, Setting]} entry */
function describeSetting([key, setting]) {
  if (!["text", "host", "secret"].includes(setting.kind)) {
    throw mistake(`settings.${key}.kind`, '"text", "host" or "secret"');
  }
  const variable = setting.kind === "secret" ? text(setting.variable, `settings.${key}.variable`) : undefined;
  return {
    name: key,
    description: text(setting.description, `settings.${key}.description`),
    kind: { tag: setting.kind, val: variable },
    isRequired: Boolean(setting.required),
  };
}

/** @param {"reads" | "writes" | "hosts" | "commands"} key */
function needed(key) {
  const list = plugin.needs?.[key] ?? [];
  if (!Array.isArray(list)) throw mistake(`needs.${key}`, "an array of strings");
  return list.map((item, index) => text(item, `needs.${key}[${index}]`));
}

/**
 * @param {unknown} value
 * @param {string} field
 */
function text(value, field) {
  if (typeof value !== "string") throw mistake(field, "a string");
  return value;
}

/**
 * @param {unknown} value
 * @param {string} field
 */
function schema(value, field) {
  if (typeof value !== "object" || value === null) throw mistake(field, "a JSON Schema object");
  return JSON.stringify(value);
}

/**
 * @param {string} field
 * @param {string} expected
 */
function mistake(field, expected) {
  return new TypeError(`in plugin.js, ${field} must be ${expected}`);
}

/**
 * The bindings accept anything for bytes: given a string, they would write an empty file.
 * @param {unknown} value
 */
function bytes(value) {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError("expected a string or a Uint8Array");
}

/** @param {any} error Whatever a tool threw. A failed call to the host has its text in `payload`. */
function messageOf(error) {
  try {
    const message = [error, error?.payload, error?.message].find((part) => typeof part === "string" && part);
    const isData = typeof error === "object" && !(error instanceof Error);
    return (message ?? (isData ? JSON.stringify(error) : String(error))).toWellFormed();
  } catch {
    return "the tool threw a value that cannot be shown as text";
  }
}
