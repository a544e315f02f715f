// The whole page: the list of runs, the one that is shown, and a bar for what must stay in sight.

import { useEffect, useState } from "preact/hooks";

import { Feedback, type Reply } from "./actions.tsx";
import { TroubleContext, useConnection } from "./connection.ts";
import { withoutCode } from "./format.ts";
import { type Link, LinkContext, Refusal, type Subject } from "./link.ts";
import { Empty } from "./parts.tsx";
import { usePlace } from "./place.ts";
import { type Fetched, useRuns } from "./poll.ts";
import { Run } from "./Run.tsx";
import { RUNS_IN_A_PAGE, Runs } from "./Runs.tsx";
import type { RunList } from "./wire.ts";

/** Only a page in an MCP host has a subject. */
export function Monitor({ link: inner, subject }: { link: Link; subject?: Subject }) {
  const [link, trouble] = useConnection(inner);
  const [reply, setReply] = useState<Reply>();
  return (
    <LinkContext.Provider value={link}>
      <TroubleContext.Provider value={trouble}>
        <Columns subject={subject} announce={setReply} />
        <footer>
          {reply && <Feedback reply={reply} onDismiss={() => setReply(undefined)} />}
          {trouble && (
            <div class={`feedback ${trouble.isLost ? "failed" : "paused"}`} role="alert">
              <span>
                <strong>{trouble.isLost ? "Disconnected." : "No answer from the server."}</strong> This may be out of date. {trouble.advice}
              </span>
            </div>
          )}
        </footer>
      </TroubleContext.Provider>
    </LinkContext.Provider>
  );
}

function Columns({ subject, announce }: { subject?: Subject; announce(reply?: Reply): void }) {
  const isInHost = subject !== undefined;
  const [place, go] = usePlace(!isInHost);
  const runs = useRuns({
    anchorRunId: subject?.runId,
    projectDir: subject?.projectDir ?? place.project,
    query: place.query,
    offset: (place.page ?? 0) * RUNS_IN_A_PAGE,
    limit: RUNS_IN_A_PAGE,
  });
  const cards = runs.value?.runs ?? [];
  const isFiltered = Boolean(place.query || place.project || place.page);

  // A tool call in the foreground names its run only when it returns, so until then a host's panel
  // follows the newest run. In a browser, the first run that is shown is written into the address.
  const [followed, setFollowed] = useState<string>();
  const newest = cards.toSorted((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt))[0];
  const candidate = isInHost ? (isFiltered ? undefined : newest?.runId) : cards[0]?.runId;
  useEffect(() => {
    if (!candidate || place.runId) return;
    if (isInHost) setFollowed(candidate);
    else go({ runId: candidate }, "replace");
  }, [isInHost, candidate, place.runId, go]);
  const shown = place.runId ?? subject?.runId ?? followed;

  const [name, setName] = useState<string>();
  const waiting = runs.value?.waiting ?? 0;
  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}agentprism`;
  }, [waiting, name]);

  return (
    <div class={place.list ? "columns listing" : "columns"}>
      {(shown || isFiltered) && <Runs list={runs} shown={shown} place={place} go={go} hasProjects={!isInHost} />}
      {shown ? <Run key={shown} runId={shown} place={place} go={go} announce={announce} onName={setName} onChange={runs.refresh} /> : <NoRun list={runs} isFiltered={isFiltered} />}
    </div>
  );
}

function NoRun({ list: { value, error }, isFiltered }: { list: Fetched<RunList>; isFiltered: boolean }) {
  return (
    <main>
      {error instanceof Refusal ? (
        <Empty title="The runs cannot be listed">{withoutCode(error)}</Empty>
      ) : value?.runs.length !== 0 ? (
        <Empty title="Loading…" />
      ) : isFiltered ? (
        <Empty title="No run is chosen" />
      ) : (
        <Empty title="No runs yet">
          One appears here as soon as it starts, from <code>agentprism run</code> or from the <code>workflow</code> tool.
        </Empty>
      )}
    </main>
  );
}
