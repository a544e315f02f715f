// `URL` and `URLSearchParams`. The `url` crate parses and formats both.

/** @import { QueryPair, UrlPart, UrlParts, WebAlgorithms } from "./types.js" */

/** @type {WebAlgorithms} */
let algorithms;
/** Gives `params` the pairs of a URL's query, and has it report each change. @type {(params: URLSearchParams, query: string, onChange: () => void) => void} */
let attach;

/** @param {unknown} value */
const text = (value) => `${value}`.toWellFormed();
/** @param {unknown} value */
const optionalText = (value) => (value === undefined ? undefined : text(value));

/**
 * @param {string} code
 * @param {string} message
 */
const typeError = (code, message) => Object.assign(new TypeError(message), { code });

/**
 * @param {IArguments} given
 * @param {string[]} names
 */
function requireArguments(given, ...names) {
  if (given.length < names.length) throw typeError("ERR_MISSING_ARGS", `The "${names[given.length]}" argument must be specified`);
}

/**
 * @param {any} pair
 * @returns {QueryPair}
 */
function toPair(pair) {
  const items = Object(pair) === pair && pair[Symbol.iterator] ? Array.from(pair, text) : [];
  if (items.length !== 2) throw typeError("ERR_INVALID_TUPLE", "Each query pair must be an iterable [name, value] tuple");
  return [items[0], items[1]];
}

class URLSearchParams {
  /** @type {QueryPair[]} */
  #pairs;
  #onChange = () => {};

  static {
    attach = (params, query, onChange) => {
      params.#pairs = algorithms.parseQuery(query);
      params.#onChange = onChange;
    };
  }

  /** @param {any} [init] */
  constructor(init) {
    if (Object(init) !== init) this.#pairs = algorithms.parseQuery(text(init ?? ""));
    else if (init[Symbol.iterator]) this.#pairs = Array.from(init, toPair);
    // Two keys can become one when their lone surrogates are replaced.
    else this.#pairs = [...new Map(Object.entries(init).map(toPair))];
  }

  get size() {
    return this.#pairs.length;
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  append(name, value) {
    requireArguments(arguments, "name", "value");
    this.#pairs.push([text(name), text(value)]);
    this.#onChange();
  }

  /**
   * @param {unknown} name
   * @param {unknown} [value]
   */
  delete(name, value) {
    requireArguments(arguments, "name");
    const matches = matcher(name, value);
    this.#pairs = this.#pairs.filter((pair) => !matches(pair));
    this.#onChange();
  }

  /** @param {unknown} name */
  get(name) {
    requireArguments(arguments, "name");
    return this.#pairs.find(matcher(name))?.[1] ?? null;
  }

  /** @param {unknown} name */
  getAll(name) {
    requireArguments(arguments, "name");
    return this.#pairs.filter(matcher(name)).map(([, value]) => value);
  }

  /**
   * @param {unknown} name
   * @param {unknown} [value]
   */
  has(name, value) {
    requireArguments(arguments, "name");
    return this.#pairs.some(matcher(name, value));
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  set(name, value) {
    requireArguments(arguments, "name", "value");
    const pair = toPair([name, value]);
    const matches = matcher(pair[0]);
    const first = this.#pairs.findIndex(matches);
    this.#pairs = this.#pairs.filter((other) => !matches(other));
    this.#pairs.splice(first < 0 ? this.#pairs.length : first, 0, pair);
    this.#onChange();
  }

  sort() {
    this.#pairs.sort(([one], [other]) => Number(one > other) - Number(one < other));
    this.#onChange();
  }

  /**
   * Iterates by index, so that a loop sees the changes that it makes.
   * @returns {Generator<QueryPair>}
   */
  *entries() {
    for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
  }

  *keys() {
    for (const [name] of this.entries()) yield name;
  }

  *values() {
    for (const [, value] of this.entries()) yield value;
  }

  /**
   * @param {(value: string, name: string, params: this) => void} callback
   * @param {unknown} [receiver]
   */
  forEach(callback, receiver) {
    if (typeof callback !== "function") throw typeError("ERR_INVALID_ARG_TYPE", 'The "callback" argument must be a function');
    for (const [name, value] of this.entries()) callback.call(receiver, value, name, this);
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  toString() {
    return algorithms.formatQuery(this.#pairs);
  }

  get [Symbol.toStringTag]() {
    return "URLSearchParams";
  }
}

/**
 * @param {unknown} name
 * @param {unknown} [value] With none, any value matches.
 * @returns {(pair: QueryPair) => boolean}
 */
function matcher(name, value) {
  const [wantedName, wantedValue] = [text(name), optionalText(value)];
  return (pair) => pair[0] === wantedName && (wantedValue === undefined || pair[1] === wantedValue);
}

/**
 * @param {string} input
 * @param {string} [base]
 */
function parseOrThrow(input, base) {
  const parts = algorithms.parseUrl(input, base);
  if (parts) return parts;
  throw Object.assign(typeError("ERR_INVALID_URL", "Invalid URL"), { input }, base === undefined ? {} : { base });
}

class URL {
  /** @type {UrlParts} */
  #parts;
  /** @type {URLSearchParams | undefined} */
  #params;
  /**
   * `#params` has changed since `#parts` was made. Updating only on a read keeps a loop of `append`
   * linear.
   */
  #isStale = false;

  static {
    /** @type {(keyof UrlParts)[]} */
    const names = ["href", "origin", "protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "hash"];
    for (const name of names) {
      Object.defineProperty(this.prototype, name, {
        /** @this {URL} */
        get() {
          return this.#read()[name];
        },
        set: name === "origin" ? undefined : /** @this {URL} */ function (/** @type {unknown} */ value) {
          this.#write(name, text(value));
        },
        enumerable: true,
        configurable: true,
      });
    }
  }

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  constructor(input, base) {
    requireArguments(arguments, "url");
    this.#parts = parseOrThrow(text(input), optionalText(base));
  }

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  static canParse(input, base) {
    requireArguments(arguments, "url");
    return algorithms.parseUrl(text(input), optionalText(base)) !== undefined;
  }

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  static parse(input, base) {
    requireArguments(arguments, "url");
    const parts = algorithms.parseUrl(text(input), optionalText(base));
    return parts ? new URL(parts.href) : null;
  }

  #read() {
    if (this.#isStale) {
      this.#parts = algorithms.changeUrl(this.#parts.href, "search", `${this.#params}`) ?? this.#parts;
      this.#isStale = false;
    }
    return this.#parts;
  }

  /**
   * Only `href` refuses an invalid value. The others ignore it.
   * @param {UrlPart | "href"} name
   * @param {string} value
   */
  #write(name, value) {
    const before = this.#read();
    this.#parts = name === "href" ? parseOrThrow(value) : (algorithms.changeUrl(before.href, name, value) ?? before);
    if (this.#params && (name === "href" || name === "search")) this.#attach(this.#params);
  }

  /** @param {URLSearchParams} params */
  #attach(params) {
    attach(params, this.#parts.search, () => (this.#isStale = true));
    return params;
  }

  get searchParams() {
    return (this.#params ??= this.#attach(new URLSearchParams()));
  }

  toString() {
    return this.#read().href;
  }

  toJSON() {
    return this.#read().href;
  }

  get [Symbol.toStringTag]() {
    return "URL";
  }
}

/** @param {WebAlgorithms} given */
export function install(given) {
  algorithms = given;
  return { URL, URLSearchParams };
}
