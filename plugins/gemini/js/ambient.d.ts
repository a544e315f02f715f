// The parts of Node that the script uses.

declare module "node:fs" {
  export function existsSync(path: string): boolean;
  export function readFileSync(path: string, encoding: "utf8"): string;
}

declare module "node:os" {
  export function homedir(): string;
}

declare module "node:process" {
  const process: { env: Record<string, string | undefined> };
  export default process;
}
