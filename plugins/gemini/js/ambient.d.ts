// The parts of Node that the script uses.

declare module "node:fs" {
  const fs: {
    existsSync(path: string): boolean;
    readFileSync(path: string, encoding: "utf8"): string;
    realpathSync(path: string): string;
    appendFileSync(file: string, data: unknown, options?: unknown): void;
  };
  export default fs;
}

declare module "node:module" {
  export function syncBuiltinESMExports(): void;
}

declare module "node:os" {
  export function homedir(): string;
}

declare module "node:process" {
  const process: { argv: string[]; env: Record<string, string | undefined> };
  export default process;
}
