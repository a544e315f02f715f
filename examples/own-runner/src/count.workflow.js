export const meta = { name: "count", description: "Count the words of some files" };

const schema = { type: "object", properties: { words: { type: "integer" } }, required: ["words"] };
if (!(await checkpoint(`Count ${args.length} files?`))) return 0;
const counts = await parallel(args.map((file) => () => agent(file, { label: file, schema })));
return counts.reduce((sum, count) => sum + (count?.words ?? 0), 0);
