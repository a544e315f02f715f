// Short ways to write the JSON Schemas of agents' answers.

/** @param {string} description */
export const text = (description) => ({ type: "string", minLength: 1, description });

/** @param {string} description Of each item. */
export const texts = (description) => ({ type: "array", items: text(description) });

/**
 * An object that has all of these properties and no others.
 * @param {Record<string, object>} properties
 */
export const record = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});
