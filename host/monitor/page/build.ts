// Writes the page as one file, with its script and its style inside, and the licences of the
// packages that the script includes.

import { globSync, readFileSync, writeFileSync } from "node:fs";

import { buildSync } from "esbuild";

function bundle(entry: string) {
  const { outputFiles, metafile } = buildSync({ entryPoints: [entry], bundle: true, minify: true, lineLimit: 200, target: "es2022", write: false, metafile: true });
  const included = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
  // Some packages come with others bundled into them, each under a comment that has its path.
  const inner = included.flatMap((path) => readFileSync(path, "utf8").match(/(?<=^\/\/#region .*\/\.pnpm\/[^/]+\/).*/gm) ?? []);
  const packages = new Set([...included, ...inner].flatMap((path) => /^node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? []));
  return { text: outputFiles.map((file) => file.text).join(""), packages: [...packages].sort() };
}

function notice(name: string): string {
  const [file] = globSync(`node_modules/${name}/LICENSE*`);
  if (!file) throw new Error(`${name} has no licence file`);
  return `\n======== ${name}\n\n${readFileSync(file, "utf8").trimEnd()}\n`;
}

const script = bundle("src/main.tsx");
// esbuild escapes `</script`, but `<!--` too changes where HTML takes the element to end. esbuild
// writes it only within strings and regular expressions, where the escape means the same.
const code = script.text.replaceAll("<!--", "<!\\x2d-");

const page = readFileSync("src/index.html", "utf8")
  .replace("<style></style>", () => `<style>\n${bundle("src/style.css").text}</style>`)
  .replace("<script></script>", () => `<script>\n${code}</script>`);
writeFileSync("monitor.html", page);
writeFileSync("monitor.notices", script.packages.map(notice).join(""));
