// What the agents of a review report.

import { record, text } from "./schemas.js";

/** The worst comes first. */
export const SEVERITIES = ["critical", "high", "medium", "low"];

/**
 * @param {{ severity?: string }} a
 * @param {{ severity?: string }} b
 */
export const worstFirst = (a, b) => SEVERITIES.indexOf(a.severity ?? "low") - SEVERITIES.indexOf(b.severity ?? "low");

/** @param {number} most */
export const findingsSchema = (most) =>
  record({
    findings: {
      type: "array",
      maxItems: most,
      items: record({
        title: text("The fault, in one line"),
        file: text("Relative to the root"),
        line: { type: "integer", minimum: 1 },
        severity: { enum: SEVERITIES },
        scenario: text("The input or state that triggers it, and what then goes wrong"),
        fix: text("The smallest change that would mend it"),
      }),
    },
  });

export const evidenceSchema = text("The code that you traced, with files and lines, and what it shows");
