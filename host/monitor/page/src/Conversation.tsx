// What an agent said and did in one call, in order.

import { memo } from "preact/compat";
import { useState } from "preact/hooks";

import type { Transcript } from "./entries.ts";
import { clock, counted } from "./format.ts";
import { Markdown } from "./Markdown.tsx";
import { Fold } from "./parts.tsx";
import { Tool } from "./Tool.tsx";
import type { Entry } from "./wire.ts";

const STEPS_AT_A_TIME = 500;
const THOUGHT_START = 120;

/** `folder` is where the agent worked. */
export const Conversation = memo(({ transcript: { entries, isAbridged }, folder }: { transcript: Transcript; folder?: string }) => {
  const [limit, setLimit] = useState(STEPS_AT_A_TIME);
  const earlier = Math.max(entries.length - limit, 0);
  return (
    <>
      {isAbridged && <p class="muted">No transcript was kept, so this has only the start of each step.</p>}
      {earlier > 0 && (
        <button onClick={() => setLimit(limit + STEPS_AT_A_TIME)}>
          Show earlier steps <small>({counted(earlier, "step")} more)</small>
        </button>
      )}
      <ol class="conversation" aria-label="Transcript">
        {entries.slice(earlier).map((entry) => (
          <Step key={entry.index} entry={entry} folder={folder} />
        ))}
      </ol>
    </>
  );
});

const Step = memo(({ entry, folder }: { entry: Entry; folder?: string }) => <li>{bodyOf(entry, folder)}</li>);

function bodyOf(entry: Entry, folder?: string) {
  switch (entry.type) {
    case "message":
      return (
        <>
          <h3>
            Agent <small>{clock(entry.at)}</small>
          </h3>
          <Markdown text={entry.text} />
        </>
      );
    case "thought":
      return (
        <Fold class="minor thought" summary={<span class="name">Thought: {entry.text.slice(0, THOUGHT_START).trim().split("\n")[0]?.replaceAll("**", "")}</span>}>
          <Markdown text={entry.text} />
        </Fold>
      );
    case "plan":
      return (
        <>
          <h3>Plan</h3>
          <p class="verbatim">{entry.text}</p>
        </>
      );
    case "tool":
      return <Tool tool={entry} folder={folder} />;
    case "steer":
      return (
        <div class="said">
          <h3>
            Steered <small>{clock(entry.at)}</small>
          </h3>
          <p class="verbatim">{entry.text}</p>
        </div>
      );
    case "note":
      return <p class="note">{entry.text}</p>;
    case "omitted":
      return <p class="note">Left out to keep the transcript within its bound: {counted(entry.count, "step")}</p>;
  }
}
