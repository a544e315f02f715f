export const meta = {
  name: "NAME",
  description: "Ask an agent a question about this project",
  args: {
    type: "object",
    properties: {
      question: { type: "string", description: "What to ask", default: "What does this project do?" },
    },
  },
};

const answer = await agent(args.question, { label: "ask", readOnly: true });

return answer;
