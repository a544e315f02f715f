// Prints the page as one file, with its script and its style inside.

import { readFileSync } from "node:fs";

import { buildSync } from "esbuild";

function bundle(entry: string): string {
  const { outputFiles } = buildSync({ entryPoints: [entry], bundle: true, minify: true, lineLimit: 200, target: "es2022", write: false });
  return outputFiles.map((file) => file.text).join("");
}

const script = bundle("src/main.tsx");
// esbuild escapes `</script`, but this too changes where HTML takes the element to end.
if (script.includes("<!--")) throw new Error("the script cannot be put into the page");

const page = readFileSync("src/index.html", "utf8")
  .replace("<style></style>", () => `<style>\n${bundle("src/style.css")}</style>`)
  .replace("<script></script>", () => `<script>\n${script}</script>`);
process.stdout.write(page);
