// A run's log, result and events.

import { useState } from "preact/hooks";

import { clock, counted, number } from "./format.ts";
import { Caveats, Empty, Loaded } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import type { EventPage, LogPage, RunResult } from "./wire.ts";

const EVENTS_IN_A_PAGE = 100;

export function Log({ board: { logLines, warnings, runId } }: View) {
  // The ends of the older pages that the person has gone back through. While it is empty, the log
  // follows its newest lines.
  const [ends, setEnds] = useState<number[]>([]);
  const before = ends.at(-1);
  const page = useFetched<LogPage>("workflow-view", { of: "log", runId, before }, { version: before ?? logLines });
  if (logLines + warnings.length === 0) return <Empty title="The script has logged nothing" />;
  return (
    <>
      {warnings.map((warning) => (
        <p key={warning} class="notice paused">
          {warning}
        </p>
      ))}
      <Loaded from={page}>
        {({ first, lines }) => (
          <>
            {(first > 0 || before !== undefined) && (
              <div class="buttons">
                <button disabled={before === undefined} onClick={() => setEnds(ends.slice(0, -1))}>
                  Newer
                </button>
                <button disabled={first === 0 || first === before} onClick={() => setEnds([...ends, first])}>
                  Older
                </button>
                <small>
                  Lines {number(first + 1)}–{number(first + lines.length)} of {number(logLines)}
                </small>
              </div>
            )}
            {lines.length > 0 && <pre tabIndex={0}>{lines.join("\n")}</pre>}
          </>
        )}
      </Loaded>
    </>
  );
}

export function Result({ board: { runId, status, hasResult } }: View) {
  const result = useFetched<RunResult>("workflow-view", { of: "result", runId }, { version: status });
  if (!hasResult) return <Empty title={status === "completed" ? "The script returned nothing" : "There is no result until the run completes"} />;
  return (
    <Loaded from={result}>
      {({ text }) =>
        text && (
          <>
            <pre tabIndex={0}>{text.preview}</pre>
            <Caveats of={text} />
          </>
        )
      }
    </Loaded>
  );
}

export function Events({ board: { runId, lastEvent } }: View) {
  // While `end` is unset, the list follows the newest events.
  const [end, setEnd] = useState<number>();
  const after = Math.max((end ?? lastEvent) - EVENTS_IN_A_PAGE, 0);
  const page = useFetched<EventPage>("workflow-events", { runId, after, limit: EVENTS_IN_A_PAGE }, { version: end ?? lastEvent });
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
