// `localeCompare` with Unicode's root collation for Latin text. QuickJS itself compares code
// points.
//
// Strings compare by their letters first, then by accents, and then by case. Other writing systems
// sort after Latin, in the order of their code points.

/** @import { LocaleSupport } from "./types.js" */

/** These languages all keep the root order. @type {LocaleSupport} */
export const COLLATION = {
  locales: ["en-US", "en-GB", "en-CA", "de", "de-DE", "fr", "fr-FR", "it", "it-IT", "nl", "nl-NL", "pt", "pt-BR"],
  options: {
    numeric: [true, false],
    sensitivity: ["base", "accent", "case", "variant"],
    caseFirst: ["upper", "lower", "false"],
    ignorePunctuation: [true, false],
    usage: ["sort"],
  },
};

/** All of these sort before digits, and in this order. */
const SYMBOLS = "\t\n\v\f\r\x85 _-‐–—,;:!¡?¿.·'‘’\"“”«»()[]{}§¶@*/\\&#%•`´^¯¨¸°©®←→↑↓+±÷×<=>¬|¦~¤¢$£¥€";
const LAST_PUNCTUATION = SYMBOLS.indexOf("•");
/** Combining accents, in their order. */
const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335";
/** Letters that Unicode does not decompose. @type {Record<string, string | undefined>} */
const SPELLINGS = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", đ: "d\u0335", ð: "d\u036f", ł: "l\u0335", ħ: "h\u0335" };
/**
 * Distinct letters, each mapped to the letter that it sorts after.
 * @type {Record<string, string | undefined>}
 */
const FOLLOWERS = { ı: "i", ŋ: "n", ĸ: "q", ŧ: "t" };
/** Control characters other than white space, and invisible ones, do not count. */
const IGNORED = /(?![\t-\r\x85])[\p{Cc}\xad\u200b-\u200f\ufeff]|\ufe0f/gu;
const FIRST_DIGIT = 0x200000;
const FIRST_LETTER = FIRST_DIGIT + 10;
const MOST_CACHED = 50_000;

/** @typedef {{ letters: number[], accents: number[], cases: number[] }} Key */

/** A sort asks for the same keys many times over. @type {Map<string, Key>} */
const cache = new Map();

/**
 * @param {string} character
 * @returns {number}
 */
function weigh(character) {
  const [code, listed] = [character.codePointAt(0) ?? 0, SYMBOLS.indexOf(character)];
  if (listed >= 0) return listed;
  if (character >= "0" && character <= "9") return FIRST_DIGIT + Number(character);
  if (FOLLOWERS[character]) return weigh(FOLLOWERS[character]) + 0.5;
  return (code < 128 || /[\p{L}\p{N}]/u.test(character) ? FIRST_LETTER : SYMBOLS.length) + code;
}

/**
 * @param {string} text
 * @param {boolean} numeric
 * @param {boolean} ignorePunctuation
 */
function keyOf(text, numeric, ignorePunctuation) {
  /** @type {Key} */
  const key = { letters: [], accents: [], cases: [] };
  // An accent that stands alone is a symbol, but would decompose into a space and an accent.
  const plain = /[^ -~]/.test(text) ? text.replace(IGNORED, "").replace(/[^´¯¨¸]+/g, (run) => run.normalize("NFKD")) : text;
  for (const piece of plain.match(numeric ? /\d+|./gsu : /./gsu) ?? []) {
    const lower = piece.toLowerCase();
    const isNumber = numeric && /^\d/.test(piece);
    const spelling = isNumber ? piece.replace(/^0+(?=.)/, "") : (SPELLINGS[lower] ?? lower);
    if (isNumber) key.letters.push(FIRST_DIGIT, spelling.length);
    for (const character of spelling) {
      if (character >= "\u0300" && character <= "\u036f") {
        key.accents.push(ACCENTS.indexOf(character) + 1 || character.charCodeAt(0));
        continue;
      }
      const weight = weigh(character);
      if (ignorePunctuation && weight <= LAST_PUNCTUATION) continue;
      key.letters.push(weight);
      key.accents.push(0);
      key.cases.push(piece === lower ? 0 : 1);
    }
  }
  return key;
}

/**
 * @param {number[]} first
 * @param {number[]} second
 */
function compare(first, second) {
  for (let index = 0; index < first.length && index < second.length; index++) {
    if (first[index] !== second[index]) return first[index] < second[index] ? -1 : 1;
  }
  return Math.sign(first.length - second.length);
}

/**
 * @param {string} one
 * @param {string} other
 * @param {Intl.CollatorOptions} [options]
 */
export function collate(one, other, options) {
  const { numeric = false, ignorePunctuation = false, sensitivity = "variant", caseFirst } = options ?? {};
  const [a, b] = [one, other].map((text) => {
    const name = `${numeric},${ignorePunctuation},${text}`;
    const key = cache.get(name) ?? keyOf(text, numeric, ignorePunctuation);
    if (cache.size >= MOST_CACHED) cache.clear();
    if (text.length <= 100) cache.set(name, key);
    return key;
  });
  const byAccent = sensitivity === "accent" || sensitivity === "variant";
  const byCase = sensitivity === "case" || sensitivity === "variant";
  return (
    compare(a.letters, b.letters) ||
    (byAccent ? compare(a.accents, b.accents) : 0) ||
    (byCase ? (caseFirst === "upper" ? compare(b.cases, a.cases) : compare(a.cases, b.cases)) : 0)
  );
}
