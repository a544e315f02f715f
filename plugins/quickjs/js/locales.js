// The built-ins that depend on a locale. QuickJS has no `Intl`, and ignores their arguments.
//
// Each of ours gives what Node gives, or throws a `RangeError` that names what it does not support.
// The one exception is an unknown locale with no options, which falls back to en-US with a warning.

/** @import { Host, LocaleSupport } from "./types.js" */
import { COLLATION, collate } from "./collation.js";
import { DATES, formatDate } from "./dates.js";
import { here } from "./faults.js";
import { show } from "./json.js";
import { NUMBERS, formatNumber } from "./numbers.js";

/** Node reads each of these as en-US. */
const DEFAULT_LOCALES = ["en", "und", "default"];
/** Only these languages have rules of their own for upper and lower case. */
const OWN_CASE_RULES = /^(az|el|lt|tr)\b/i;

/** @param {unknown} value */
const quote = (value) => (typeof value === "string" ? JSON.stringify(value) : show(value));

/**
 * The first locale that a call asks for.
 * @param {any} locales
 */
function requested(locales = []) {
  const [tag = "en-US"] = typeof locales === "string" ? [locales] : Array.from(locales, String);
  if (/^[a-z]{2,8}(-[a-z\d]{1,8})*$/i.test(tag)) return tag;
  throw new RangeError(`${quote(tag)} is not a locale. Write one such as "en-US"`);
}

/**
 * Refuses any option or value that is not supported, and says whether an option is set.
 * @param {string} method
 * @param {LocaleSupport["options"]} supported
 * @param {any} options
 */
function checkOptions(method, supported, options) {
  if (Object(options) !== options) throw new TypeError(`${method}() takes its options as an object`);
  let hasOptions = false;
  for (const name in options) {
    const [value, allowed] = [options[name], supported[name]];
    if (value === undefined) continue;
    hasOptions = true;
    if (!Object.hasOwn(supported, name)) {
      throw new RangeError(`${method}() does not support the option ${show(name)}. It supports ${Object.keys(supported).join(", ")}`);
    }
    const isList = Array.isArray(allowed);
    if (isList ? allowed.includes(value) : Number.isInteger(value) && value >= allowed.least && value <= allowed.most) continue;
    const choices = isList ? allowed.map(quote).join(", ") : `whole numbers from ${allowed.least} to ${allowed.most}`;
    throw new RangeError(`${method}() does not support ${name}: ${quote(value)}. It supports ${choices}`);
  }
  return hasOptions;
}

/**
 * @param {object} prototype
 * @param {string} name
 * @param {(this: any, ...parameters: any[]) => unknown} value
 */
function define(prototype, name, value) {
  Object.defineProperty(value, "name", { value: name });
  Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
}

/** @param {Host} host */
export function installLocales(host) {
  const warned = new Set();

  /**
   * @param {string} method
   * @param {string} tag
   */
  function fallBack(method, tag) {
    if (warned.size < warned.add(tag.toLowerCase()).size) {
      host.warning({ message: `${method}() does not support the locale "${tag}", and used "en-US"`, places: [here()] });
    }
    return "en-US";
  }

  /**
   * Checks the arguments of a call, and returns the locale to use.
   * @param {string} method
   * @param {LocaleSupport} support
   * @param {unknown} locales
   * @param {unknown} options
   */
  function negotiate(method, support, locales, options) {
    const hasOptions = options !== undefined && checkOptions(method, support.options, options);
    if (locales === undefined || locales === "en-US" || locales === "en") return "en-US";
    const tag = requested(locales);
    const lower = tag.toLowerCase();
    const locale = DEFAULT_LOCALES.includes(lower) ? "en-US" : support.locales.find((known) => known.toLowerCase() === lower);
    if (locale || !hasOptions) return locale ?? fallBack(method, tag);
    throw new RangeError(`${method}() does not support the locale "${tag}". It supports ${support.locales.join(", ")}`);
  }

  for (const { prototype } of [Number, BigInt]) {
    const { valueOf } = prototype;
    define(prototype, "toLocaleString", function (locales, options) {
      return formatNumber(Reflect.apply(valueOf, this, []), negotiate("toLocaleString", NUMBERS, locales, options), options);
    });
  }

  for (const prototype of [Array.prototype, Object.getPrototypeOf(Int8Array.prototype)]) {
    define(prototype, "toLocaleString", function (locales, options) {
      return Array.from(this, (/** @type {any} */ item) => item?.toLocaleString(locales, options)).join();
    });
  }

  for (const method of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
    define(Date.prototype, method, function (locales, options) {
      if (Number.isNaN(this.getTime())) return "Invalid Date";
      return formatDate(this, method, negotiate(method, DATES, locales, options), options);
    });
  }

  define(String.prototype, "localeCompare", function (other, locales, options) {
    negotiate("localeCompare", COLLATION, locales, options);
    return collate("".concat.call(this), `${other}`, options);
  });

  for (const [method, convert] of Object.entries({ toLocaleLowerCase: "".toLowerCase, toLocaleUpperCase: "".toUpperCase })) {
    define(String.prototype, method, function (locales) {
      const tag = requested(locales);
      if (OWN_CASE_RULES.test(tag)) fallBack(method, tag);
      return convert.call(this);
    });
  }
}
