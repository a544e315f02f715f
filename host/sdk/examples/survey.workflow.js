export const meta = { name: "survey", description: "Describe some folders, then sum them up" };

phase("Describe");
const notes = await parallel(args.map((folder) => () => agent(`Describe ${folder} in one line`, { label: folder })));
if (!(await checkpoint(`Sum up ${notes.length} notes?`, { headless: "pause" }))) return "declined";
return agent(`Sum these up:\n${notes.join("\n")}`);
