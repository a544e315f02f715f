// The host's interfaces as JavaScript sees them. `wit/deps/` has their definitions.

/**
 * A relative path starts from the project. An ordinary failure, such as a missing file, throws an
 * object with a `message`. Asking for something that was not granted ends the call, and cannot be
 * caught. A string given in place of bytes is encoded as UTF-8.
 */
declare module "agentprism:tool/machine@0.1.0" {
  export interface ChangedFile {
    path: string;
    change: "added" | "modified" | "deleted";
  }

  export interface HttpRequest {
    method: string;
    url: string;
    headers: [string, string][];
    body: Uint8Array | string;
  }

  export interface HttpResponse {
    status: number;
    headers: [string, string][];
    body: Uint8Array;
  }

  export interface Output {
    /** As in a shell, 128 plus the number of a signal that ended it. */
    exitCode: number;
    /** The last MiB. */
    stdout: Uint8Array;
    /** The last MiB. */
    stderr: Uint8Array;
    isTruncated: boolean;
  }

  export function readFile(path: string): Uint8Array;

  /** Replaces the file in one step, and makes the folders above it. */
  export function writeFile(path: string, contents: Uint8Array | string): void;

  /** The files in and below a folder, sorted, as paths from it, without those that Git ignores. */
  export function listFiles(folder: string): string[];

  /** The project's files that differ from where `HEAD` branched off from a Git revision. */
  export function changedFiles(base: string): ChangedFile[];

  /** Follows no redirect. `fetch` is usually easier. */
  export function http(request: HttpRequest): HttpResponse;

  /** Runs a program, with no shell and no input, in a folder of the project. */
  export function run(command: string[], cwd: string): Output;
}

/** Commands that need stdin or variables. The grants of `machine.run` apply. */
declare module "agentprism:tool/commands@0.1.0" {
  import type { Output } from "agentprism:tool/machine@0.1.0";

  export interface Command {
    /** The program, then each argument. */
    words: string[];
    cwd: string;
    stdin: Uint8Array | string;
    env: [string, string][];
  }

  export function run(command: Command): Output;
}

declare module "agentprism:plugin/settings@0.1.0" {
  /** The value of one of the plugin's `settings`, if the user has given one. */
  export function get(name: string): string | undefined;
}
