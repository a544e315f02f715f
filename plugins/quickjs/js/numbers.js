// `toLocaleString` for numbers, as US English has it. QuickJS gives their plain text.

/**
 * @this {number}
 * @param {unknown} [_locales]
 * @param {Intl.NumberFormatOptions} [options]
 */
export function toLocaleString(_locales, options) {
  const least = options?.minimumFractionDigits ?? 0;
  const most = options?.maximumFractionDigits ?? Math.max(least, 3);
  const [whole, fraction = ""] = Number(this).toFixed(most).split(".");
  const digits = fraction.replace(/0+$/, "").padEnd(least, "0");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (digits && `.${digits}`);
}
