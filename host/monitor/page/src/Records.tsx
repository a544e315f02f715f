// A run's log, result and events.

import { useState } from "preact/hooks";

import { clock, counted } from "./format.ts";
import { Empty, Loaded, Quote } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import type { EventPage, RunResult } from "./wire.ts";

const EVENTS_IN_A_PAGE = 100;

export function Log({ board: { log, warnings, runId } }: View) {
  if (log.totalLines + warnings.length === 0) return <Empty title="The script has logged nothing" />;
  return (
    <>
      {warnings.map((warning) => (
        <p key={warning} class="notice paused">
          {warning}
        </p>
      ))}
      {log.omittedLines > 0 && (
        <p class="muted">
          Not shown: {counted(log.omittedLines, "earlier line")}. See <code>agentprism events {runId}</code>.
        </p>
      )}
      {log.lines.length > 0 && <pre tabIndex={0}>{log.lines.join("\n")}</pre>}
    </>
  );
}

export function Result({ board: { runId, status, hasResult, attempt } }: View) {
  const result = useFetched<RunResult>("workflow-view", { of: "result", runId }, `${attempt}.${status}`);
  if (!hasResult) return <Empty title={status === "completed" ? "The script returned nothing" : "There is no result until the run completes"} />;
  return <Loaded from={result}>{({ text }) => text && <Quote of={text} />}</Loaded>;
}

export function Events({ board: { runId, lastEvent } }: View) {
  // With no end, it follows the newest.
  const [end, setEnd] = useState<number>();
  const after = Math.max((end ?? lastEvent) - EVENTS_IN_A_PAGE, 0);
  const page = useFetched<EventPage>("workflow-events", { runId, after, limit: EVENTS_IN_A_PAGE }, end ?? lastEvent);
  const newer = after + 2 * EVENTS_IN_A_PAGE;
  return (
    <>
      <div class="buttons">
        <button disabled={end === undefined} onClick={() => setEnd(newer < lastEvent ? newer : undefined)}>
          Newer
        </button>
        <button disabled={after === 0} onClick={() => setEnd(after)}>
          Older
        </button>
        <small>{counted(lastEvent, "event")}, newest first</small>
      </div>
      <Loaded from={page}>
        {({ events }) =>
          events.toReversed().map(({ seq, timestamp, event }) => (
            <details key={seq} class="event">
              <summary>
                <small>{clock(timestamp)}</small> <strong>{event.type}</strong> {String(event.label ?? event.title ?? event.message ?? event.prompt ?? "")}
              </summary>
              <pre>{JSON.stringify(event, null, 2)}</pre>
            </details>
          ))
        }
      </Loaded>
    </>
  );
}
