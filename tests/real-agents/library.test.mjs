// A program that is built on the library drives the real agents. It runs the helper processes from its own binary.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createWorld } from "./support.mjs";
import { BACKENDS, submit } from "./tools.mjs";

for (const backend of BACKENDS) {
  test(`library: ${backend} gives a typed answer`, async (t) => {
    const world = await createWorld(t);
    const { stdout } = await world.exec("typed", [backend, submit({ safe: false, problems: [{ file: "a.rs", line: 7 }] })]);
    assert.equal(stdout, "safe: false\na.rs:7\n");
  });
}
