// JSON that loses nothing silently: what JSON cannot hold is an error that gives its path.

const MOST_DEPTH = 100;
const { stringify } = JSON;

/** @type {Record<string, string | undefined>} */
const ADVICE = {
  BigInt: "Convert it with Number() or String()",
  Map: "Convert it with Object.fromEntries()",
  Set: "Convert it with [...set]",
  URLSearchParams: "Convert it with String() or Object.fromEntries()",
  Promise: "Is an await missing?",
};

/**
 * The name of a kind of value that has no JSON form, if this is one.
 * @param {unknown} value
 */
function unsupportedKind(value) {
  switch (typeof value) {
    case "bigint":
      return "BigInt";
    case "function":
    case "symbol":
      return typeof value;
    case "object": {
      const tag = Object.prototype.toString.call(value).slice("[object ".length, -1);
      const plain = ["Object", "Array", "Null", "Error", "DOMException", "String", "Number", "Boolean"];
      return plain.includes(tag) ? undefined : tag;
    }
    default:
      return undefined;
  }
}

/**
 * @param {string} key
 * @param {unknown} holder
 */
function step(key, holder) {
  if (Array.isArray(holder)) return `[${key}]`;
  return /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${stringify(key)}]`;
}

/**
 * Like `JSON.stringify`, but strict. An `Error` becomes its name, message and own fields.
 * @param {unknown} root
 * @param {string} name What to call the root in a message.
 * @param {(path: string, value: number) => void} onNonFinite Told of a number that becomes null.
 * @returns {string | undefined}
 */
export function encode(root, name, onNonFinite) {
  // Every prompt comes this way, and a string needs no check.
  const text = typeof root === "string" ? stringify(root) : stringifyChecked(root, name, onNonFinite);
  // `slice` can cut an emoji in half, and UTF-8 has no form for the half.
  return text?.includes("\\ud")
    ? text.replace(/\\(?:\\|ud[89a-f]..)/g, (escape) => (escape === "\\\\" ? escape : "\ufffd"))
    : text;
}

/** @type {typeof encode} */
function stringifyChecked(root, name, onNonFinite) {
  /** @type {{ original: unknown, value: unknown, key: string }[]} */
  const parents = [];

  /** @param {string} key */
  function pathTo(key) {
    const keys = [...parents.map((parent) => parent.key), key].slice(1);
    return name + keys.map((each, index) => step(each, parents[index].value)).join("");
  }

  /**
   * @this {unknown}
   * @param {string} key
   * @param {unknown} original
   */
  function check(key, original) {
    while (parents.length > 0 && parents[parents.length - 1].value !== this) parents.pop();
    const kind = unsupportedKind(original);
    if (kind) {
      const advice = ADVICE[kind] ? `. ${ADVICE[kind]}` : "";
      throw new TypeError(`${pathTo(key)} is a ${kind}, which JSON cannot hold${advice}`);
    }
    if (typeof original === "number" && !Number.isFinite(original)) {
      onNonFinite(pathTo(key), original);
    }
    if (typeof original !== "object" || original === null) return original;
    if (parents.some((parent) => parent.original === original)) {
      throw new TypeError(`${pathTo(key)} contains itself, and JSON cannot hold a cycle`);
    }
    if (parents.length >= MOST_DEPTH) {
      throw new TypeError(`${name} is nested past the limit of ${MOST_DEPTH} levels`);
    }
    const value = original instanceof Error
      ? Object.assign({ name: original.name, message: original.message }, original)
      : original;
    parents.push({ original, value, key });
    return value;
  }

  return stringify(root, check);
}

/**
 * Any value as one well-formed string, for a log line or a message.
 * @param {unknown} value
 */
export function show(value) {
  try {
    const text = String(value);
    // Use JSON where the default text would be only `[object Object]`.
    const opaque = typeof value === "object" && text.includes("[object Object]");
    return (opaque && !(value instanceof Error) ? stringify(value) : text).toWellFormed();
  } catch {
    return Object.prototype.toString.call(value).toWellFormed();
  }
}
