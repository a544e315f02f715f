// Dates and times in UTC, as a few locales write them.

/** @import { LocaleSupport } from "./types.js" */
/** @typedef {Intl.DateTimeFormatOptions} Options */

const MONTHS = "January February March April May June July August September October November December".split(" ");
const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
const DIGITS = ["numeric", "2-digit"];
const DATE_FIELDS = /** @type {const} */ (["weekday", "year", "month", "day"]);
const TIME_FIELDS = /** @type {const} */ (["hour", "minute", "second"]);
/** The sets of fields that may make up a date, and a time. */
const DATE_SHAPES = /^((weekday,)?(year,)?month,day|year,month|\w*)$/;
const TIME_SHAPES = /^(hour(,minute(,second)?)?)?$/;

/** @type {LocaleSupport} */
export const DATES = {
  locales: ["en-US", "en-GB", "en-CA", "sv-SE"],
  options: {
    timeZone: ["UTC", "Etc/UTC"],
    timeZoneName: ["short"],
    dateStyle: ["full", "long", "medium", "short"],
    timeStyle: ["long", "medium", "short"],
    weekday: ["long", "short"],
    year: DIGITS,
    month: [...DIGITS, "long", "short"],
    day: DIGITS,
    hour: DIGITS,
    minute: DIGITS,
    second: DIGITS,
    hour12: [true, false],
  },
};

/**
 * @param {number} value
 * @param {boolean} isPadded
 */
const digits = (value, isPadded) => (isPadded ? String(value % 100).padStart(2, "0") : String(value));

/**
 * @param {string} name
 * @param {string | undefined} width
 */
const word = (name, width) => width && (width === "long" ? name : name.slice(0, 3));

/**
 * @param {(string | undefined)[]} parts
 * @param {string} separator
 */
const join = (parts, separator) => parts.filter(Boolean).join(separator);

/**
 * Spells out `dateStyle` and `timeStyle` as fields, or adds the fields that a method shows by default.
 * @param {string} method
 * @param {string} locale
 * @param {Options} options
 * @returns {Options}
 */
function withFields(method, locale, options) {
  const { dateStyle, timeStyle } = options;
  const [wantsDate, wantsTime] = [method !== "toLocaleTimeString", method !== "toLocaleDateString"];
  const [hasDate, hasTime] = [DATE_FIELDS, TIME_FIELDS].map((names) => names.some((name) => options[name]));
  const isBare = !(wantsDate && hasDate) && !(wantsTime && hasTime) && !dateStyle && !timeStyle;
  /** @type {Options} */
  const fields = Object.fromEntries(Object.keys(DATES.options).map((name) => [name, Reflect.get(options, name)]));
  if (dateStyle || timeStyle) {
    if (hasDate || hasTime || options.timeZoneName) throw new TypeError(`${method}() cannot mix dateStyle or timeStyle with single fields`);
    if (dateStyle && !wantsDate) throw new TypeError(`${method}() cannot take dateStyle`);
    if (timeStyle && !wantsTime) throw new TypeError(`${method}() cannot take timeStyle`);
  }
  if (dateStyle || (isBare && wantsDate)) fields.year = fields.month = fields.day = "numeric";
  if (dateStyle === "short" && locale === "en-US") fields.year = "2-digit";
  if (dateStyle && dateStyle !== "short") fields.month = dateStyle === "medium" ? "short" : "long";
  if (dateStyle === "full") fields.weekday = "long";
  if (timeStyle || (isBare && wantsTime)) fields.hour = fields.minute = fields.second = "numeric";
  if (timeStyle === "short") fields.second = undefined;
  if (timeStyle === "long") fields.timeZoneName = "short";
  return fields;
}

/**
 * Returns `undefined` if this locale cannot format these fields.
 * @param {Date} date
 * @param {string} locale
 * @param {Options} fields
 */
function writeDate(date, locale, { weekday, year, month, day }) {
  // There is no year 0, so the years before 1 count up again from 1 BC.
  const fullYear = Math.max(date.getUTCFullYear(), 1 - date.getUTCFullYear());
  const dayName = word(WEEKDAYS[date.getUTCDay()], weekday);
  const y = year && digits(fullYear, year === "2-digit");
  if (month === "long" || month === "short" || !month) {
    if (locale === "sv-SE") return undefined;
    const [m, d] = [word(MONTHS[date.getUTCMonth()], month), day && digits(date.getUTCDate(), day === "2-digit")];
    if (locale !== "en-GB") return join([dayName, join([join([m, d], " "), y], d ? ", " : " ")], ", ");
    return join([dayName, join([d, m === "Sep" ? "Sept" : m, y], " ")], y ? ", " : " ");
  }
  const isUS = locale === "en-US";
  if (!isUS && (weekday || year !== "numeric" || month !== day)) return undefined;
  const m = digits(date.getUTCMonth() + 1, !isUS || month === "2-digit");
  const d = day && digits(date.getUTCDate(), !isUS || day === "2-digit");
  if (isUS) return join([dayName, join([m, d, y], "/")], ", ");
  return locale === "en-GB" ? `${d}/${m}/${y}` : `${y}-${m}-${d}`;
}

/**
 * Returns `undefined` if this locale cannot format these fields.
 * @param {Date} date
 * @param {string} locale
 * @param {Options} fields
 */
function writeTime(date, locale, { hour, minute, second, hour12, timeZoneName, timeStyle }) {
  const isAmerican = locale === "en-US" || locale === "en-CA";
  const isTwelve = hour12 ?? isAmerican;
  if (isTwelve && !isAmerican) return undefined;
  // A 24-hour clock pads even a numeric hour, except in these few patterns of en-GB and sv-SE.
  const isShort = second ? timeZoneName || (minute === "2-digit" && second === "2-digit") : minute === "2-digit" && !timeZoneName;
  const isPadded = hour === "2-digit" || (!isTwelve && (isAmerican || Boolean(timeStyle) || !isShort));
  const hours = date.getUTCHours();
  const clock = [digits(isTwelve ? hours % 12 || 12 : hours, isPadded), minute && digits(date.getUTCMinutes(), true), second && digits(date.getUTCSeconds(), true)];
  const periods = locale === "en-CA" ? ["a.m.", "p.m."] : ["AM", "PM"];
  return join([join(clock, ":"), isTwelve ? periods[hours < 12 ? 0 : 1] : "", timeZoneName && "UTC"], " ");
}

/**
 * @param {Date} date It is valid.
 * @param {string} method
 * @param {string} locale
 * @param {Options} options
 */
export function formatDate(date, method, locale, options = {}) {
  const fields = withFields(method, locale, options);
  const [dateShape, timeShape] = [DATE_FIELDS, TIME_FIELDS].map((names) => names.filter((name) => fields[name]).join());
  const [day, time] = [dateShape && writeDate(date, locale, fields), timeShape && writeTime(date, locale, fields)];
  const canJoin = timeShape ? !dateShape || dateShape.endsWith("month,day") : !fields.timeZoneName;
  if (day === undefined || time === undefined || !canJoin || !DATE_SHAPES.test(dateShape) || !TIME_SHAPES.test(timeShape)) {
    throw new RangeError(
      `${method}() does not support the combination ${JSON.stringify(options)} in ${locale}. ` +
        'Every locale supports a "numeric" year with a "2-digit" month, day, hour, minute and second, and en-US supports the most',
    );
  }
  return join([day, time], locale === "sv-SE" ? " " : fields.month === "long" ? " at " : ", ");
}
