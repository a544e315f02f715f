// The parts of Node that the scripts use.

declare module "node:child_process" {
  const childProcess: {
    spawn: (
      command: string,
      args?: string[],
      options?: { env?: Record<string, string | undefined> },
    ) => { stdin: { write: (line: string) => boolean }; stdout: import("node:stream").Transform; on(event: "close", listener: () => void): void };
    execFile: (
      command: string,
      args: string[],
      options: { cwd: string; env: object },
      done: (error: Error | null, stdout: string, stderr: string) => void,
    ) => void;
  };
  export default childProcess;
}

declare module "node:fs" {
  export function readFileSync(path: URL, encoding: "utf8"): string;
}

declare module "node:module" {
  export function syncBuiltinESMExports(): void;
}

declare module "node:process" {
  const process: { env: Record<string, string | undefined>; stdin: { destroyed: boolean }; exit(): never };
  export default process;
}

declare module "node:stream" {
  export class Transform {
    constructor(options: {
      decodeStrings: false;
      transform(text: string, encoding: string, done: (error: null, text: string) => void): void;
    });
    setEncoding(encoding: "utf8"): this;
    pipe(next: Transform): Transform;
  }
}

declare module "node:timers" {
  export function setTimeout(callback: () => void, ms: number): { unref(): void };
}

declare module "node:url" {
  export const URL: typeof globalThis.URL;
}
