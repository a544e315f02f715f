// What the fake model's APIs share.

import { randomBytes } from "node:crypto";

/** Every reply reports these counts, so that tests can assert on exact usage. `input` includes `cached`. */
export const TOKENS = { input: 100, cached: 40, output: 20 };
export const LIMIT_RESET_SECONDS = 3600;

export const newId = (prefix) => `${prefix}_${randomBytes(12).toString("hex")}`;
export const now = () => Math.floor(Date.now() / 1000);
export const httpStatus = (what) => (/^[45]\d\d$/.test(what) ? Number(what) : 400);
