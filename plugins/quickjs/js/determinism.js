// Takes away the clock and randomness, for the calls that the parser cannot see.

/**
 * @param {string} call
 * @returns {never}
 */
function refuse(call) {
  throw new Error(
    `${call} is not allowed, because a resumed run must repeat exactly. ` +
      "Pass the value in through `args`",
  );
}

export function removeClockAndRandomness() {
  Math.random = () => refuse("Math.random()");
  Date.now = () => refuse("Date.now()");
  const guarded = new Proxy(Date, {
    apply: () => refuse("Date()"),
    construct: (target, args, newTarget) =>
      args.length === 0 ? refuse("new Date()") : Reflect.construct(target, args, newTarget),
  });
  Date.prototype.constructor = guarded;
  globalThis.Date = guarded;
}
