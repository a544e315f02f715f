// Numbers as English writes them: plain, as a percentage, or as money.

/** @import { LocaleSupport } from "./types.js" */

/** @type {Record<string, string>} */
const CURRENCIES = { USD: "$", EUR: "€", GBP: "£" };

/** @type {LocaleSupport} */
export const NUMBERS = {
  locales: ["en-US", "en-GB", "en-CA"],
  options: {
    style: ["decimal", "percent", "currency"],
    currency: Object.keys(CURRENCIES),
    useGrouping: [true, false],
    minimumIntegerDigits: { least: 1, most: 21 },
    minimumFractionDigits: { least: 0, most: 100 },
    maximumFractionDigits: { least: 0, most: 100 },
  },
};

/**
 * The digits of `size` times ten to the `power`, rounded to a whole number. As in Node, it is the
 * number's shortest decimal text that is rounded, so 1.005 becomes 1.01 where `toFixed` gives 1.00.
 * @param {number | bigint} size It is finite, and not negative.
 * @param {number} power
 */
function scale(size, power) {
  const [mantissa, exponent = 0] = String(size).split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  const shift = power + Number(exponent) - fraction.length;
  const [digits, unit] = [BigInt(whole + fraction), 10n ** BigInt(Math.abs(shift))];
  return String(shift < 0 ? (digits + unit / 2n) / unit : digits * unit);
}

/**
 * @param {number | bigint} value
 * @param {string} locale
 * @param {Intl.NumberFormatOptions} options
 */
export function formatNumber(value, locale, options = {}) {
  const { style, currency = "", useGrouping = true, minimumIntegerDigits = 1 } = options;
  const [isMoney, isPercent] = [style === "currency", style === "percent"];
  if (isMoney && !currency) throw new TypeError('toLocaleString() needs the option currency with style: "currency"');
  const least = options.minimumFractionDigits ?? Math.min(isMoney ? 2 : 0, options.maximumFractionDigits ?? 2);
  const most = options.maximumFractionDigits ?? Math.max(least, isMoney ? 2 : isPercent ? 0 : 3);
  if (least > most) throw new RangeError("toLocaleString() got a minimumFractionDigits above its maximumFractionDigits");

  const size = value < 0 ? -value : value;
  let text = size === Infinity ? "∞" : "NaN";
  if (size < Infinity) {
    const digits = scale(size, most + (isPercent ? 2 : 0)).padStart(most + minimumIntegerDigits, "0");
    const whole = digits.slice(0, digits.length - most);
    const fraction = digits.slice(whole.length).replace(/0+$/, "").padEnd(least, "0");
    text = (useGrouping ? whole.replace(/\B(?=(\d{3})+$)/g, ",") : whole) + (fraction && `.${fraction}`);
  }
  const sign = value < 0 || Object.is(value, -0) ? "-" : "";
  const symbol = currency === "USD" && locale !== "en-US" ? "US$" : CURRENCIES[currency];
  return sign + (isMoney ? symbol : "") + text + (isPercent ? "%" : "");
}
